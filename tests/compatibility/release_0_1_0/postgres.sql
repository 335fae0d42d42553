CREATE FUNCTION public.unsent_excerpts_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_excerpts_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_git_states_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_git_states_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_notes_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_notes_move() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_notes_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_outcomes_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_outcomes_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pull_links_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pull_links_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pull_requests_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) SELECT session, -1, 1 FROM pull_links WHERE pull = NEW.key ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pull_requests_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) SELECT session, -1, 1 FROM pull_links WHERE pull = NEW.key ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pulses_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_pulses_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_requests_move() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_rollups_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_rollups_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_sessions_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_sessions_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_tool_calls_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_tool_calls_move() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_tool_calls_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_verdicts_insert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE FUNCTION public.unsent_verdicts_update() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; RETURN NULL; END$$;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.api_pages (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    etag text NOT NULL COLLATE pg_catalog."C",
    next text COLLATE pg_catalog."C",
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.approvals (
    key text NOT NULL COLLATE pg_catalog."C",
    fingerprint text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    tool text NOT NULL COLLATE pg_catalog."C",
    input text NOT NULL COLLATE pg_catalog."C",
    cwd text COLLATE pg_catalog."C",
    labels text COLLATE pg_catalog."C",
    rule text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    requested_at bigint NOT NULL,
    decided_at bigint
);
CREATE TABLE public.budgets (
    key text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.claims (
    kind text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.decisions (
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    call text COLLATE pg_catalog."C",
    tool text COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    rule text COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.excerpts (
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    text text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.findings (
    session text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    title text NOT NULL COLLATE pg_catalog."C",
    count bigint NOT NULL
);
CREATE TABLE public.git_states (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    repository text COLLATE pg_catalog."C",
    branch text COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.holds (
    key text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    pid bigint NOT NULL,
    session text NOT NULL COLLATE pg_catalog."C",
    thread text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    tier text NOT NULL COLLATE pg_catalog."C",
    band bigint NOT NULL,
    basis text NOT NULL COLLATE pg_catalog."C",
    quality text NOT NULL COLLATE pg_catalog."C",
    requests bigint NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    cache_read bigint NOT NULL,
    cache_write bigint NOT NULL,
    cache_write_1h bigint NOT NULL,
    web_searches bigint NOT NULL,
    reported_nanousd bigint NOT NULL
);
CREATE TABLE public.members (
    key text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    added_at bigint NOT NULL,
    revoked_at bigint
);
CREATE TABLE public.notes (
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    thread text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    text text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.notices (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL
);
CREATE TABLE public.origins (
    key text NOT NULL COLLATE pg_catalog."C",
    member text NOT NULL COLLATE pg_catalog."C",
    "user" text COLLATE pg_catalog."C",
    repository text COLLATE pg_catalog."C",
    change bigint NOT NULL
);
CREATE TABLE public.outcomes (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    stamp text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    facts text NOT NULL COLLATE pg_catalog."C",
    quotes text COLLATE pg_catalog."C"
);
CREATE TABLE public.pruned_activity (
    session text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    count bigint NOT NULL,
    input_chars bigint NOT NULL,
    output_chars bigint NOT NULL,
    largest bigint NOT NULL,
    timed bigint NOT NULL,
    duration_ms bigint NOT NULL,
    minutes bigint NOT NULL
);
CREATE TABLE public.pull_links (
    session text NOT NULL COLLATE pg_catalog."C",
    pull text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.pull_requests (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    title text COLLATE pg_catalog."C",
    branch text COLLATE pg_catalog."C",
    created_at bigint,
    closed_at bigint
);
CREATE TABLE public.pulses (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.rate_limits (
    key text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    minutes bigint NOT NULL,
    resets_at bigint NOT NULL,
    used_percent double precision NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE public.receipts (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    sequence bigint NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.requests (
    id bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    thread text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    tier text NOT NULL COLLATE pg_catalog."C",
    band bigint NOT NULL,
    basis text NOT NULL COLLATE pg_catalog."C",
    quality text NOT NULL COLLATE pg_catalog."C",
    requests bigint NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    cache_read bigint NOT NULL,
    cache_write bigint NOT NULL,
    cache_write_1h bigint NOT NULL,
    web_searches bigint NOT NULL,
    reported_nanousd bigint NOT NULL
);
CREATE SEQUENCE public.requests_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.requests_id_seq OWNED BY public.requests.id;
CREATE TABLE public.rollups (
    session text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    tier text NOT NULL COLLATE pg_catalog."C",
    band bigint NOT NULL,
    basis text NOT NULL COLLATE pg_catalog."C",
    quality text NOT NULL COLLATE pg_catalog."C",
    requests bigint NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    cache_read bigint NOT NULL,
    cache_write bigint NOT NULL,
    cache_write_1h bigint NOT NULL,
    web_searches bigint NOT NULL,
    reported_nanousd bigint NOT NULL
);
CREATE TABLE public.sessions (
    key text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    first_at bigint,
    last_at bigint,
    opened_at bigint,
    placed_at bigint,
    cwd text COLLATE pg_catalog."C",
    project text COLLATE pg_catalog."C",
    branch text COLLATE pg_catalog."C",
    version text COLLATE pg_catalog."C",
    title text COLLATE pg_catalog."C",
    parent text COLLATE pg_catalog."C",
    labels text COLLATE pg_catalog."C",
    exit_code bigint,
    fidelity text COLLATE pg_catalog."C",
    unlisted_at bigint
);
CREATE TABLE public.sources (
    key text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    stamp text NOT NULL COLLATE pg_catalog."C",
    cursor text NOT NULL COLLATE pg_catalog."C",
    events bigint NOT NULL,
    bad_records bigint NOT NULL
);
CREATE TABLE public.state (
    id bigint NOT NULL,
    revision bigint NOT NULL,
    pruned_before bigint
);
CREATE TABLE public.tombstones (
    digest bigint NOT NULL
);
CREATE TABLE public.tool_calls (
    key text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    thread text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    name text COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    ended_at bigint,
    duration_ms bigint,
    input text COLLATE pg_catalog."C",
    output text COLLATE pg_catalog."C",
    input_chars bigint,
    output_chars bigint
);
CREATE TABLE public.unsent (
    session text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    version bigint NOT NULL
);
CREATE TABLE public.verdicts (
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    session text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    answer text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    steps text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE ONLY public.requests ALTER COLUMN id SET DEFAULT nextval('public.requests_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.approvals VALUES ('7e4d69fe', '77bcb2a363a904818b84b91f4e5504cd', 'approved', 'support-bot', 'support-bot:bb0c894cb95a1db1f41f04f8', 'Bash', '{"command":"git push --force"}', '/', '{"customer": "acme"}', 'no-force-push', 'This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch.', 1773145800934, 1773145800938);
INSERT INTO public.approvals VALUES ('b923744b', 'c577a07445d1007d2a26e82fb5a045ce', 'denied', 'support-bot', 'support-bot:bb0c894cb95a1db1f41f04f8', 'Bash', '{"command":"git reset --hard"}', '/', '{"customer": "acme"}', 'no-discarding-work', 'This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`.', 1773145800940, 1773145800942);
INSERT INTO public.approvals VALUES ('0a88c5c5', '575a5ada1367552ed47d006e77b6bbdf', 'pending', 'support-bot', 'support-bot:bb0c894cb95a1db1f41f04f8', 'Bash', '{"command":"terraform destroy"}', '/', '{"customer": "acme"}', 'no-infrastructure-destroy', 'This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide.', 1773145800943, NULL);
INSERT INTO public.budgets VALUES ('93903bcd', '{"period": "daily", "usd": "1", "agent": "support-bot", "warn_at": 0.1}');
INSERT INTO public.budgets VALUES ('bcb11ef2', '{"period": "block5h", "tokens": 1000000, "action": "warn", "agent": "claude"}');
INSERT INTO public.budgets VALUES ('27b80342', '{"period": "monthly", "usd": "20", "per": "customer", "agent": "support-bot", "timezone": "UTC"}');
INSERT INTO public.decisions VALUES ('support-bot:69b00ec85bbf4a640c6100000002:block', 'support-bot:bb0c894cb95a1db1f41f04f8', 1773145800928, 'support-bot:69b00ec85bbf4a640c6100000002', 'Bash', 'block', 'no-publish', 'The user''s policy forbids this. Do the task without it, or ask the user to do this part.');
INSERT INTO public.decisions VALUES ('support-bot:69b00ec85bbf4a640c6100000003:needs_approval', 'support-bot:bb0c894cb95a1db1f41f04f8', 1773145800936, 'support-bot:69b00ec85bbf4a640c6100000003', 'Bash', 'needs_approval', 'no-force-push', 'This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch.');
INSERT INTO public.decisions VALUES ('support-bot:69b00ec85bbf4a640c6100000004:needs_approval', 'support-bot:bb0c894cb95a1db1f41f04f8', 1773145800941, 'support-bot:69b00ec85bbf4a640c6100000004', 'Bash', 'needs_approval', 'no-discarding-work', 'This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`.');
INSERT INTO public.decisions VALUES ('support-bot:69b00ec85bbf4a640c6100000005:needs_approval', 'support-bot:bb0c894cb95a1db1f41f04f8', 1773145800945, 'support-bot:69b00ec85bbf4a640c6100000005', 'Bash', 'needs_approval', 'no-infrastructure-destroy', 'This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide.');
INSERT INTO public.excerpts VALUES ('harness:h1/f1/diff', 'harness:h1', 1773144000000, 'create', '/work/api/app.py', '+route');
INSERT INTO public.git_states VALUES ('harness:h1', 1773144000000, 'github.com/acme/api', 'main', '{"at":"2026-03-10T12:00:00Z","branch":null,"changed":0,"committed_at":"2026-03-10T12:00:00Z","files":null,"head":"1a2b3c4","ignored":[],"repository":null}');
INSERT INTO public.holds VALUES ('support-bot:69b00ec85bbf4a640c6100000006', 'worker-1', 11212, 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800945, 'claude-opus-4-6', 'standard', 32000, 'tokens', 'estimated', 1, 100000, 4000, 0, 0, 0, 0, 0);
INSERT INTO public.members VALUES ('ann', 'ed1de7d49384d1bdbdeda018c75d93efe12bb13d43ed6ddc877cdd5cda463359', 1773145800743, NULL);
INSERT INTO public.members VALUES ('bob', '2bcdc4692f017022245e7e3494d2c7a4ca3384fbb9496111baf5f4efe66d0267', 1773145800744, 1773145800745);
INSERT INTO public.notes VALUES ('claude:u0:prompt', 'claude:s1', '', 1773144000000, 'prompt', 'fix the cart');
INSERT INTO public.notes VALUES ('claude:u16:failure', 'claude:s1', '', 1773144016000, 'failure', 'overloaded');
INSERT INTO public.notes VALUES ('harness:h1/p1:prompt', 'harness:h1', '', 1773144000000, 'prompt', 'add a route');
INSERT INTO public.notes VALUES ('harness:h1/e1:failure', 'harness:h1', '', 1773144000000, 'failure', 'write: overloaded');
INSERT INTO public.notices VALUES ('budgets saved', 1773145800800);
INSERT INTO public.notices VALUES ('budget:93903bcd:1000000000000:None:1773100800000:warning', 1773145800920);
INSERT INTO public.notices VALUES ('alert:93903bcd:1.0:None:2026-03-11 00:00:00+00:00:warning', 1773145800921);
INSERT INTO public.origins VALUES ('harness:h1', '', 'ann', 'github.com/acme/api', 1);
INSERT INTO public.outcomes VALUES ('claude:old', 1755864001000, '1:1755864001000:1:0:0', 'transcript', '{"commits":0,"edited_inside":false,"edited_since_commit":false,"files":[],"first_edit_at":null,"last_work_at":0,"passed":null,"prompts":0,"unfinished":true}', NULL);
INSERT INTO public.outcomes VALUES ('claude:s1', 1773144018000, '1:1773144018000:7:0:1', 'transcript', '{"commits":1,"edited_inside":true,"edited_since_commit":false,"files":[3084913177],"first_edit_at":1773144009000,"last_work_at":1773144013000,"passed":true,"prompts":1,"unfinished":false}', '{"evidence":[{"at":"2026-03-10T12:00:09Z","call":"claude:toolu_8","kind":"edit","text":"Last edit (cart.py)."},{"at":"2026-03-10T12:00:11Z","call":"claude:toolu_10","kind":"test","text":"The last test run passed (pytest: 3 passed in 0.12s)."},{"at":"2026-03-10T12:00:13Z","call":"claude:toolu_12","kind":"commit","text":"Committed (1a2b3c4)."}],"branch":"fix"}');
INSERT INTO public.outcomes VALUES ('harness:h1', 1773144000000, '1:1773144000000:1:0:1', 'ledger', '{"commits":0,"edited_inside":true,"edited_since_commit":true,"files":[3568494219],"first_edit_at":1773144000120,"last_work_at":1773144000120,"passed":null,"prompts":1,"unfinished":true}', '{"evidence":[{"at":"2026-03-10T12:00:00.120000Z","call":"harness:h1/t1","kind":"edit","text":"Last edit (app.py)."}],"branch":""}');
INSERT INTO public.pruned_activity VALUES ('claude:old', 1755864000000, 'Bash', 'ls', 'success', 1, 17, 7, 7, 1, 1000, 1);
INSERT INTO public.pull_links VALUES ('harness:h1', 'https://github.com/acme/api/pull/1');
INSERT INTO public.pull_links VALUES ('claude:s1', 'https://github.com/acme/shop/pull/7');
INSERT INTO public.pull_requests VALUES ('https://github.com/acme/api/pull/1', 1773144000000, 'merged', 'Add a route', 'main', 1773144000000, 1773144000000);
INSERT INTO public.pull_requests VALUES ('https://github.com/acme/shop/pull/7', 1773145800000, 'merged', NULL, NULL, NULL, NULL);
INSERT INTO public.pulses VALUES ('harness:h1', 1773144000001, 'ended');
INSERT INTO public.rate_limits VALUES ('claude:300:29552640', 'claude', 300, 1773158400000, 40, 1773145800790);
INSERT INTO public.receipts VALUES ('sync', 1773145800902, 1773145800895, '5ef9f57174383cff');
INSERT INTO public.requests VALUES (1, 'claude:m2', 'claude:s1', '', 1773144002000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (2, 'claude:m4', 'claude:s1', '', 1773144004000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (3, 'claude:m6', 'claude:s1', '', 1773144006000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (4, 'claude:m8', 'claude:s1', '', 1773144008000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (5, 'claude:m10', 'claude:s1', '', 1773144010000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (6, 'claude:m12', 'claude:s1', '', 1773144012000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (7, 'claude:m14', 'claude:s1', '', 1773144014000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (8, 'claude:m17', 'claude:s1', '', 1773144017000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.requests VALUES (10, 'harness:h1/r1', 'harness:h1', '', 1773144000000, 'claude-opus-4-6', 'standard', 0, 'both', 'exact', 1, 900, 80, 50, 40, 30, 1, 10000000);
INSERT INTO public.requests VALUES (11, 'support-bot:69b00ec85bbf4a640c6100000000', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800913, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 20000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.rollups VALUES ('claude:s1', 1773144000000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 8, 80000, 8000, 0, 0, 0, 0, 0);
INSERT INTO public.rollups VALUES ('claude:old', 1755864000000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 10000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.rollups VALUES ('harness:h1', 1773144000000, 'claude-opus-4-6', 'standard', 0, 'both', 'exact', 1, 900, 80, 50, 40, 30, 1, 10000000);
INSERT INTO public.rollups VALUES ('support-bot:bb0c894cb95a1db1f41f04f8', 1773145800000, 'claude-opus-4-6', 'standard', 0, 'tokens', 'exact', 1, 20000, 1000, 0, 0, 0, 0, 0);
INSERT INTO public.sessions VALUES ('claude:s1', 'claude', 1773144000000, 1773144018000, 1773144000000, 1773144000000, '/work/shop', '/work/shop', 'fix', '2.1.0', 'Fix the cart', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.sessions VALUES ('claude:old', 'claude', 1755864000000, 1755864001000, 1755864000000, 1755864000000, '/work/shop', '/work/shop', 'fix', '2.1.0', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.sessions VALUES ('harness:h1', 'harness', 1773144000000, 1773144000000, 1773144000000, 1773144000000, '/work/api', '/work/api', 'main', '1.0', 'Add a route', 'harness:h0', NULL, 0, NULL, NULL);
INSERT INTO public.sessions VALUES ('support-bot:bb0c894cb95a1db1f41f04f8', 'support-bot', 1773145800000, 1773145800000, NULL, 1773145800913, '/HOME', '/HOME', NULL, NULL, NULL, NULL, '{"customer": "acme"}', NULL, NULL, NULL);
INSERT INTO public.sources VALUES ('claude:/HOME/.claude/projects/-work-shop/s1.jsonl', 'claude', '1799414255279663641:6165', '{"offset": 6165, "line": 18, "mark": 1339793677, "state": {"opened": true, "placed": "s1", "responses": {"/m2": "r2", "/m4": "r4", "/m6": "r6", "/m8": "r8", "/m10": "r10", "/m12": "r12", "/m14": "r14", "/m17": "r17"}, "model": "claude-opus-4-6", "named": false}, "more": false}', 27, 0);
INSERT INTO public.sources VALUES ('claude:/HOME/.claude/projects/-work-shop/old.jsonl', 'claude', '1799414255279807080:747', '{"offset": 747, "line": 2, "mark": 2065626353, "state": {"responses": {"/m-17280000": "r-17280000"}, "model": "claude-opus-4-6", "opened": true, "placed": "old"}, "more": false}', 5, 0);
INSERT INTO public.state VALUES (1, 5, 1765369800000);
INSERT INTO public.tombstones VALUES (3486438969114619168);
INSERT INTO public.tombstones VALUES (2375366621965481184);
INSERT INTO public.tool_calls VALUES ('claude:toolu_2', 'claude:s1', '', 1773144002000, 'Skill', 'success', 1773144003000, NULL, '{"skill":"debug"}', 'loaded', 18, 6);
INSERT INTO public.tool_calls VALUES ('claude:toolu_4', 'claude:s1', '', 1773144004000, 'mcp__docs__find', 'error', 1773144005000, NULL, '{"query":"cart"}', 'permission denied', 17, 17);
INSERT INTO public.tool_calls VALUES ('claude:toolu_6', 'claude:s1', '', 1773144006000, 'mcp__docs__find', 'error', 1773144007000, NULL, '{"query":"cart"}', 'permission denied', 17, 17);
INSERT INTO public.tool_calls VALUES ('claude:toolu_8', 'claude:s1', '', 1773144008000, 'Edit', 'success', 1773144009000, NULL, '{"file_path":"/work/shop/cart.py"}', 'ok', 35, 2);
INSERT INTO public.tool_calls VALUES ('claude:toolu_10', 'claude:s1', '', 1773144010000, 'Bash', 'success', 1773144011000, NULL, '{"command":"pytest"}', '3 passed in 0.12s', 21, 17);
INSERT INTO public.tool_calls VALUES ('claude:toolu_12', 'claude:s1', '', 1773144012000, 'Bash', 'success', 1773144013000, NULL, '{"command":"git commit -am fix"}', '[fix 1a2b3c4] fix', 33, 17);
INSERT INTO public.tool_calls VALUES ('claude:toolu_14', 'claude:s1', '', 1773144014000, 'Bash', 'success', 1773144015000, NULL, '{"command":"git push --force"}', 'done', 31, 4);
INSERT INTO public.tool_calls VALUES ('harness:h1/t1', 'harness:h1', '', 1773144000000, 'write', 'success', 1773144000120, 120, '{"path":"app.py"}', 'ok', 6, 2);
INSERT INTO public.tool_calls VALUES ('support-bot:69b00ec85bbf4a640c6100000002', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800927, 'Bash', 'blocked', 1773145800927, 0, '{"command":"npm publish"}', 'Blocked by agentobs (rule no-publish). The user''s policy forbids this. Do the task without it, or ask the user to do this part.', 11, 127);
INSERT INTO public.tool_calls VALUES ('support-bot:69b00ec85bbf4a640c6100000003', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800936, 'Bash', 'blocked', 1773145800936, 0, '{"command":"git push --force"}', 'Held for approval by agentobs as request 7e4d69fe (rule no-force-push). This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch. Tell the user, and try the same call again only once they have approved it.', 16, 257);
INSERT INTO public.tool_calls VALUES ('support-bot:69b00ec85bbf4a640c6100000004', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800941, 'Bash', 'blocked', 1773145800941, 0, '{"command":"git reset --hard"}', 'Held for approval by agentobs as request b923744b (rule no-discarding-work). This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`. Tell the user, and try the same call again only once they have approved it.', 16, 272);
INSERT INTO public.tool_calls VALUES ('support-bot:69b00ec85bbf4a640c6100000005', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800944, 'Bash', 'blocked', 1773145800944, 0, '{"command":"terraform destroy"}', 'Held for approval by agentobs as request 0a88c5c5 (rule no-infrastructure-destroy). This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide. Tell the user, and try the same call again only once they have approved it.', 17, 288);
INSERT INTO public.tool_calls VALUES ('support-bot:69b00ec85bbf4a640c6100000001', 'support-bot:bb0c894cb95a1db1f41f04f8', '', 1773145800926, 'Bash', 'success', 1773145800926, 0, '{"command":"ls"}', 'ok', 2, 2);
INSERT INTO public.unsent VALUES ('claude:s1', -1, 1);
INSERT INTO public.unsent VALUES ('support-bot:bb0c894cb95a1db1f41f04f8', -1, 1);
INSERT INTO public.unsent VALUES ('support-bot:bb0c894cb95a1db1f41f04f8', 1773145800000, 6);
INSERT INTO public.verdicts VALUES ('claude:s1 task-completed', 1773145800000, 'claude:s1', 'task-completed', 'pass', 'gpt-5', 'Tests pass.', '[{"id":"step","number":1}]');
SELECT pg_catalog.setval('public.requests_id_seq', 11, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.api_pages
    ADD CONSTRAINT api_pages_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.budgets
    ADD CONSTRAINT budgets_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (kind, key, session);
ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.excerpts
    ADD CONSTRAINT excerpts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.findings
    ADD CONSTRAINT findings_pkey PRIMARY KEY (session, kind, title);
ALTER TABLE ONLY public.git_states
    ADD CONSTRAINT git_states_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.members
    ADD CONSTRAINT members_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.origins
    ADD CONSTRAINT origins_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.outcomes
    ADD CONSTRAINT outcomes_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.pruned_activity
    ADD CONSTRAINT pruned_activity_pkey PRIMARY KEY (session, at, name, subject, status);
ALTER TABLE ONLY public.pull_links
    ADD CONSTRAINT pull_links_pkey PRIMARY KEY (session, pull);
ALTER TABLE ONLY public.pull_requests
    ADD CONSTRAINT pull_requests_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.pulses
    ADD CONSTRAINT pulses_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.rate_limits
    ADD CONSTRAINT rate_limits_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_key_key UNIQUE (key);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rollups
    ADD CONSTRAINT rollups_pkey PRIMARY KEY (session, at, model, tier, band, basis, quality);
ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.sources
    ADD CONSTRAINT sources_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.state
    ADD CONSTRAINT state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tombstones
    ADD CONSTRAINT tombstones_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.tool_calls
    ADD CONSTRAINT tool_calls_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.unsent
    ADD CONSTRAINT unsent_pkey PRIMARY KEY (session, at);
ALTER TABLE ONLY public.verdicts
    ADD CONSTRAINT verdicts_pkey PRIMARY KEY (key);
CREATE INDEX ix_approvals_fingerprint ON public.approvals USING btree (fingerprint);
CREATE INDEX ix_claims_session ON public.claims USING btree (session);
CREATE INDEX ix_decisions_at ON public.decisions USING btree (at);
CREATE INDEX ix_decisions_call ON public.decisions USING btree (call);
CREATE INDEX ix_excerpts_session ON public.excerpts USING btree (session);
CREATE INDEX ix_notes_session ON public.notes USING btree (session, at);
CREATE INDEX ix_origins_change ON public.origins USING btree (change);
CREATE INDEX ix_rate_limits_agent ON public.rate_limits USING btree (agent, resets_at);
CREATE INDEX ix_requests_at ON public.requests USING btree (at);
CREATE INDEX ix_rollups_at ON public.rollups USING btree (at);
CREATE INDEX ix_sessions_opened_at ON public.sessions USING btree (opened_at);
CREATE INDEX ix_sources_stamp ON public.sources USING btree (key, stamp, events);
CREATE INDEX ix_tool_calls_session ON public.tool_calls USING btree (session, name, status, at, thread, ended_at, duration_ms, input_chars, output_chars);
CREATE INDEX ix_verdicts_session ON public.verdicts USING btree (session);
CREATE TRIGGER unsent_excerpts_insert AFTER INSERT ON public.excerpts FOR EACH ROW EXECUTE FUNCTION public.unsent_excerpts_insert();
CREATE TRIGGER unsent_excerpts_update AFTER UPDATE ON public.excerpts FOR EACH ROW EXECUTE FUNCTION public.unsent_excerpts_update();
CREATE TRIGGER unsent_git_states_insert AFTER INSERT ON public.git_states FOR EACH ROW EXECUTE FUNCTION public.unsent_git_states_insert();
CREATE TRIGGER unsent_git_states_update AFTER UPDATE ON public.git_states FOR EACH ROW EXECUTE FUNCTION public.unsent_git_states_update();
CREATE TRIGGER unsent_notes_insert AFTER INSERT ON public.notes FOR EACH ROW EXECUTE FUNCTION public.unsent_notes_insert();
CREATE TRIGGER unsent_notes_move AFTER UPDATE ON public.notes FOR EACH ROW WHEN (((old.session <> new.session) OR (((old.at / 900000) * 900000) <> ((new.at / 900000) * 900000)))) EXECUTE FUNCTION public.unsent_notes_move();
CREATE TRIGGER unsent_notes_update AFTER UPDATE ON public.notes FOR EACH ROW EXECUTE FUNCTION public.unsent_notes_update();
CREATE TRIGGER unsent_outcomes_insert AFTER INSERT ON public.outcomes FOR EACH ROW EXECUTE FUNCTION public.unsent_outcomes_insert();
CREATE TRIGGER unsent_outcomes_update AFTER UPDATE ON public.outcomes FOR EACH ROW EXECUTE FUNCTION public.unsent_outcomes_update();
CREATE TRIGGER unsent_pull_links_insert AFTER INSERT ON public.pull_links FOR EACH ROW EXECUTE FUNCTION public.unsent_pull_links_insert();
CREATE TRIGGER unsent_pull_links_update AFTER UPDATE ON public.pull_links FOR EACH ROW EXECUTE FUNCTION public.unsent_pull_links_update();
CREATE TRIGGER unsent_pull_requests_insert AFTER INSERT ON public.pull_requests FOR EACH ROW EXECUTE FUNCTION public.unsent_pull_requests_insert();
CREATE TRIGGER unsent_pull_requests_update AFTER UPDATE ON public.pull_requests FOR EACH ROW EXECUTE FUNCTION public.unsent_pull_requests_update();
CREATE TRIGGER unsent_pulses_insert AFTER INSERT ON public.pulses FOR EACH ROW EXECUTE FUNCTION public.unsent_pulses_insert();
CREATE TRIGGER unsent_pulses_update AFTER UPDATE ON public.pulses FOR EACH ROW EXECUTE FUNCTION public.unsent_pulses_update();
CREATE TRIGGER unsent_requests_move AFTER UPDATE ON public.requests FOR EACH ROW WHEN (((old.session <> new.session) OR (((old.at / 900000) * 900000) <> ((new.at / 900000) * 900000)))) EXECUTE FUNCTION public.unsent_requests_move();
CREATE TRIGGER unsent_rollups_insert AFTER INSERT ON public.rollups FOR EACH ROW EXECUTE FUNCTION public.unsent_rollups_insert();
CREATE TRIGGER unsent_rollups_update AFTER UPDATE ON public.rollups FOR EACH ROW EXECUTE FUNCTION public.unsent_rollups_update();
CREATE TRIGGER unsent_sessions_insert AFTER INSERT ON public.sessions FOR EACH ROW EXECUTE FUNCTION public.unsent_sessions_insert();
CREATE TRIGGER unsent_sessions_update AFTER UPDATE ON public.sessions FOR EACH ROW EXECUTE FUNCTION public.unsent_sessions_update();
CREATE TRIGGER unsent_tool_calls_insert AFTER INSERT ON public.tool_calls FOR EACH ROW EXECUTE FUNCTION public.unsent_tool_calls_insert();
CREATE TRIGGER unsent_tool_calls_move AFTER UPDATE ON public.tool_calls FOR EACH ROW WHEN (((old.session <> new.session) OR (((old.at / 900000) * 900000) <> ((new.at / 900000) * 900000)))) EXECUTE FUNCTION public.unsent_tool_calls_move();
CREATE TRIGGER unsent_tool_calls_update AFTER UPDATE ON public.tool_calls FOR EACH ROW EXECUTE FUNCTION public.unsent_tool_calls_update();
CREATE TRIGGER unsent_verdicts_insert AFTER INSERT ON public.verdicts FOR EACH ROW EXECUTE FUNCTION public.unsent_verdicts_insert();
CREATE TRIGGER unsent_verdicts_update AFTER UPDATE ON public.verdicts FOR EACH ROW EXECUTE FUNCTION public.unsent_verdicts_update();
