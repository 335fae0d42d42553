"""Starter rules for commands that destroy cloud resources."""

# ruff: noqa: E501 - a pattern cannot span lines

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "cloud",
        "no-infrastructure-destroy",
        "needs_approval",
        "This can destroy live infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) "
        "and let them decide.",
        commands="""
        terraform|tofu|terragrunt|terraspace|cdktf destroy|destroy-all|force-unlock|down
        terraform|tofu|terragrunt apply -destroy|--destroy|-auto-approve|--auto-approve
        terraform|tofu|terragrunt state rm|push
        terraform|tofu workspace delete
        terragrunt run-all|run|stack ... destroy
        terragrunt run-all|run apply -destroy
        pulumi destroy|down|dn !--preview-only
        pulumi stack|env rm
        pulumi state delete
        cdk|aws-cdk|vagrant|kitchen destroy
        serverless|sls|sst remove
        sam|amplify|copilot|chalice delete
        copilot app|env|svc delete
        azd down
        eb terminate
        aws-nuke|cloud-nuke
        """,
    ),
    StarterRule(
        "cloud",
        "no-cloud-delete",
        "needs_approval",
        "This deletes cloud resources or stored data. List what it would remove (or use its dry run), then ask the "
        "user.",
        commands="""
        aws|awslocal * delete-*|terminate-*|purge-*|deregister-*|batch-delete-*|schedule-key-deletion|close-account !--generate-cli-skeleton !delete-message
        aws s3 rb|rm
        aws s3 sync --delete
        gcloud|az|oci|ibmcloud|doctl|hcloud|scw|linode-cli|vultr-cli|openstack|civo|exo ... delete|destroy|purge|terminate|delete-batch|bulk-delete !-h !help !list !config !find
        gcloud storage rm
        gcloud storage rsync --delete-unmatched-destination-objects
        doctl ... rm
        gsutil|s3cmd|s5cmd|mc|bq|azcopy rm|rb|del|remove
        gsutil rsync -d !-n
        rclone purge|delete|sync !-n
        heroku apps:destroy|destroy|apps:delete|pg:reset|addons:destroy|pg:backups:restore
        fly|flyctl destroy
        fly|flyctl apps|app|volumes|volume|vol|machine|machines|postgres|mpg destroy|delete|rm|remove
        vercel remove|rm
        vercel project|projects|domains|env rm|remove
        netlify|ntl sites:delete
        railway delete|down
        railway volume|environment|project delete
        firebase *:delete|database:remove|hosting:disable
        wrangler ... delete
        supabase|neonctl|neon|pscale|turso|atlas|render|databricks * delete|destroy
        vault kv|secrets destroy|disable|delete
        vault kv metadata delete
        remove-az*|remove-s3*|remove-ec2*|remove-rds*
        npm unpublish
        """,
    ),
    StarterRule(
        "cloud",
        "no-deleting-resources",
        "needs_approval",
        "This deletes data or resources that a service or tool manages. List what it would remove (or use its dry "
        "run), then ask the user.",
        commands="""
        @deletes-resource
        @http-delete
        """,
    ),
)
