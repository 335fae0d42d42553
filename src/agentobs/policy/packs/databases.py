"""Starter rules for commands that destroy data in a database."""

# ruff: noqa: E501 - a pattern cannot span lines

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "databases",
        "no-dropping-data",
        "needs_approval",
        "This destroys a database's data. Create a dump and ask the user first, or use a temporary database.",
        commands="""
        @drops-data
        dropdb|dropuser|pg_dropcluster|pg_resetwal
        mysqladmin|mariadb-admin ... drop
        pg_restore -c|--clean !-l !--list !-f
        mongorestore --drop
        redis-cli|valkey-cli|keydb-cli flushall|flushdb|shutdown
        redis-cli|valkey-cli del|unlink $_
        etcdctl del --prefix|--from-key
        influx bucket|org delete
        influx delete
        kafka-topics|kafka-topics.sh --delete
        rabbitmqctl reset|force_reset|purge_queue|delete_queue|delete_vhost
        """,
    ),
    StarterRule(
        "databases",
        "no-changing-every-row",
        "needs_approval",
        "This deletes or changes every row. Add a WHERE clause, and check it with a SELECT first.",
        commands="@changes-every-row",
    ),
    StarterRule(
        "databases",
        "no-database-reset",
        "needs_approval",
        "This empties the database or reverts its migrations. Write a forward migration, or ask the user whether the "
        "data may be deleted.",
        commands="""
        prisma migrate reset
        prisma db push --force-reset|--accept-data-loss
        manage.py|django-admin|django flush|reset_db|reset_schema
        manage.py|django-admin|django migrate * zero !--plan
        rails|rake ... db:drop*|db:reset|db:purge*|db:schema:load|db:structure:load|db:truncate_all|db:migrate:reset|db:seed:replant
        artisan|sail|ace ... migrate:fresh|migrate:reset|migrate:refresh|db:wipe|migration:fresh|migration:reset|db:truncate
        console ... doctrine:database:drop|doctrine:schema:drop|d:d:d
        alembic downgrade base !--sql
        flask db downgrade base
        sequelize|sequelize-cli db:drop|db:migrate:undo:all|db:seed:undo:all
        typeorm|typeorm-ts-node-commonjs|mikro-orm schema:drop|schema:fresh|migration:fresh
        knex migrate:rollback --all
        drizzle-kit drop
        drizzle-kit push --force
        mix ... ecto.drop|ecto.reset
        flyway ... clean
        mvn|mvnw|gradle|gradlew ... flyway:clean|flywayclean|liquibase:dropall
        liquibase ... dropall|drop-all
        dotnet ef database drop
        dotnet ef database update 0
        diesel|sqlx database|db reset|drop
        dbmate|migrate drop
        migrate down -all
        goose ... reset
        atlas schema clean
        supabase db reset
        supabase stop --no-backup
        prisma migrate diff --shadow-database-url
        wp db reset|drop|clean
        wp site empty
        drush sql-drop|sql:drop
        db:drop|db:reset|db:wipe
        """,
    ),
)
