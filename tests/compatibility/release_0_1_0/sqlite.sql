BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE api_pages (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	etag TEXT NOT NULL, 
	next TEXT, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE approvals (
	"key" TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	state TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	session TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	input TEXT NOT NULL, 
	cwd TEXT, 
	labels TEXT, 
	rule TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	requested_at BIGINT NOT NULL, 
	decided_at BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "approvals" VALUES('be1114ce','77bcb2a363a904818b84b91f4e5504cd','approved','support-bot','support-bot:5fd70591a487dc61c44727ae','Bash','{"command":"git push --force"}','/','{"customer": "acme"}','no-force-push','This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch.',1773145800664,1773145800666);
INSERT INTO "approvals" VALUES('2391f007','c577a07445d1007d2a26e82fb5a045ce','denied','support-bot','support-bot:5fd70591a487dc61c44727ae','Bash','{"command":"git reset --hard"}','/','{"customer": "acme"}','no-discarding-work','This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`.',1773145800667,1773145800668);
INSERT INTO "approvals" VALUES('1c0b46d6','575a5ada1367552ed47d006e77b6bbdf','pending','support-bot','support-bot:5fd70591a487dc61c44727ae','Bash','{"command":"terraform destroy"}','/','{"customer": "acme"}','no-infrastructure-destroy','This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide.',1773145800669,NULL);
CREATE TABLE budgets (
	"key" TEXT NOT NULL, 
	definition TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "budgets" VALUES('93903bcd','{"period": "daily", "usd": "1", "agent": "support-bot", "warn_at": 0.1}');
INSERT INTO "budgets" VALUES('bcb11ef2','{"period": "block5h", "tokens": 1000000, "action": "warn", "agent": "claude"}');
INSERT INTO "budgets" VALUES('27b80342','{"period": "monthly", "usd": "20", "per": "customer", "agent": "support-bot", "timezone": "UTC"}');
CREATE TABLE claims (
	kind TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	PRIMARY KEY (kind, "key", session)
)
 WITHOUT ROWID

;
CREATE TABLE decisions (
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	call TEXT, 
	tool TEXT, 
	action TEXT NOT NULL, 
	rule TEXT, 
	reason TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "decisions" VALUES('support-bot:69b00ec822965322811100000002:block','support-bot:5fd70591a487dc61c44727ae',1773145800661,'support-bot:69b00ec822965322811100000002','Bash','block','no-publish','The user''s policy forbids this. Do the task without it, or ask the user to do this part.');
INSERT INTO "decisions" VALUES('support-bot:69b00ec822965322811100000003:needs_approval','support-bot:5fd70591a487dc61c44727ae',1773145800665,'support-bot:69b00ec822965322811100000003','Bash','needs_approval','no-force-push','This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch.');
INSERT INTO "decisions" VALUES('support-bot:69b00ec822965322811100000004:needs_approval','support-bot:5fd70591a487dc61c44727ae',1773145800668,'support-bot:69b00ec822965322811100000004','Bash','needs_approval','no-discarding-work','This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`.');
INSERT INTO "decisions" VALUES('support-bot:69b00ec822965322811100000005:needs_approval','support-bot:5fd70591a487dc61c44727ae',1773145800669,'support-bot:69b00ec822965322811100000005','Bash','needs_approval','no-infrastructure-destroy','This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide.');
CREATE TABLE excerpts (
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "excerpts" VALUES('harness:h1/f1/diff','harness:h1',1773144000000,'create','/work/api/app.py','+route');
CREATE TABLE findings (
	session TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	title TEXT NOT NULL, 
	count BIGINT NOT NULL, 
	PRIMARY KEY (session, kind, title)
);
CREATE TABLE git_states (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	repository TEXT, 
	branch TEXT, 
	state TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "git_states" VALUES('harness:h1',1773144000000,'github.com/acme/api','main','{"at":"2026-03-10T12:00:00Z","branch":null,"changed":0,"committed_at":"2026-03-10T12:00:00Z","files":null,"head":"1a2b3c4","ignored":[],"repository":null}');
CREATE TABLE holds (
	"key" TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid BIGINT NOT NULL, 
	session TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	band BIGINT NOT NULL, 
	basis TEXT NOT NULL, 
	quality TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input BIGINT NOT NULL, 
	output BIGINT NOT NULL, 
	cache_read BIGINT NOT NULL, 
	cache_write BIGINT NOT NULL, 
	cache_write_1h BIGINT NOT NULL, 
	web_searches BIGINT NOT NULL, 
	reported_nanousd BIGINT NOT NULL, 
	PRIMARY KEY ("key")
)
 WITHOUT ROWID

;
INSERT INTO "holds" VALUES('support-bot:69b00ec822965322811100000006','worker-1',11204,'support-bot:5fd70591a487dc61c44727ae','',1773145800670,'claude-opus-4-6','standard',32000,'tokens','estimated',1,100000,4000,0,0,0,0,0);
CREATE TABLE members (
	"key" TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	added_at BIGINT NOT NULL, 
	revoked_at BIGINT, 
	PRIMARY KEY ("key"), 
	UNIQUE (digest)
);
INSERT INTO "members" VALUES('ann','ed1de7d49384d1bdbdeda018c75d93efe12bb13d43ed6ddc877cdd5cda463359',1773145800543,NULL);
INSERT INTO "members" VALUES('bob','5bce08e50d74ccc9199bea40b70e8071a53b510950aca53f9bf56c84e63126a4',1773145800544,1773145800544);
CREATE TABLE notes (
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "notes" VALUES('claude:u0:prompt','claude:s1','',1773144000000,'prompt','fix the cart');
INSERT INTO "notes" VALUES('claude:u16:failure','claude:s1','',1773144016000,'failure','overloaded');
INSERT INTO "notes" VALUES('harness:h1/p1:prompt','harness:h1','',1773144000000,'prompt','add a route');
INSERT INTO "notes" VALUES('harness:h1/e1:failure','harness:h1','',1773144000000,'failure','write: overloaded');
CREATE TABLE notices (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "notices" VALUES('budgets saved',1773145800582);
INSERT INTO "notices" VALUES('budget:93903bcd:1000000000000:None:1773100800000:warning',1773145800654);
CREATE TABLE origins (
	"key" TEXT NOT NULL, 
	member TEXT NOT NULL, 
	user TEXT, 
	repository TEXT, 
	change BIGINT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "origins" VALUES('harness:h1','','ann','github.com/acme/api',1);
CREATE TABLE outcomes (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	stamp TEXT NOT NULL, 
	source TEXT NOT NULL, 
	facts TEXT NOT NULL, 
	quotes TEXT, 
	PRIMARY KEY ("key")
);
INSERT INTO "outcomes" VALUES('claude:old',1755864001000,'1:1755864001000:1:0:0','transcript','{"commits":0,"edited_inside":false,"edited_since_commit":false,"files":[],"first_edit_at":null,"last_work_at":0,"passed":null,"prompts":0,"unfinished":true}',NULL);
INSERT INTO "outcomes" VALUES('claude:s1',1773144018000,'1:1773144018000:7:0:1','transcript','{"commits":1,"edited_inside":true,"edited_since_commit":false,"files":[3084913177],"first_edit_at":1773144009000,"last_work_at":1773144013000,"passed":true,"prompts":1,"unfinished":false}','{"evidence":[{"at":"2026-03-10T12:00:09Z","call":"claude:toolu_8","kind":"edit","text":"Last edit (cart.py)."},{"at":"2026-03-10T12:00:11Z","call":"claude:toolu_10","kind":"test","text":"The last test run passed (pytest: 3 passed in 0.12s)."},{"at":"2026-03-10T12:00:13Z","call":"claude:toolu_12","kind":"commit","text":"Committed (1a2b3c4)."}],"branch":"fix"}');
INSERT INTO "outcomes" VALUES('harness:h1',1773144000000,'1:1773144000000:1:0:1','ledger','{"commits":0,"edited_inside":true,"edited_since_commit":true,"files":[3568494219],"first_edit_at":1773144000120,"last_work_at":1773144000120,"passed":null,"prompts":1,"unfinished":true}','{"evidence":[{"at":"2026-03-10T12:00:00.120000Z","call":"harness:h1/t1","kind":"edit","text":"Last edit (app.py)."}],"branch":""}');
CREATE TABLE pruned_activity (
	session TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	name TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	status TEXT NOT NULL, 
	count BIGINT NOT NULL, 
	input_chars BIGINT NOT NULL, 
	output_chars BIGINT NOT NULL, 
	largest BIGINT NOT NULL, 
	timed BIGINT NOT NULL, 
	duration_ms BIGINT NOT NULL, 
	minutes BIGINT NOT NULL, 
	PRIMARY KEY (session, at, name, subject, status)
)
 WITHOUT ROWID

;
INSERT INTO "pruned_activity" VALUES('claude:old',1755864000000,'Bash','ls','success',1,17,7,7,1,1000,1);
CREATE TABLE pull_links (
	session TEXT NOT NULL, 
	pull TEXT NOT NULL, 
	PRIMARY KEY (session, pull)
);
INSERT INTO "pull_links" VALUES('harness:h1','https://github.com/acme/api/pull/1');
INSERT INTO "pull_links" VALUES('claude:s1','https://github.com/acme/shop/pull/7');
CREATE TABLE pull_requests (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	title TEXT, 
	branch TEXT, 
	created_at BIGINT, 
	closed_at BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "pull_requests" VALUES('https://github.com/acme/api/pull/1',1773144000000,'merged','Add a route','main',1773144000000,1773144000000);
INSERT INTO "pull_requests" VALUES('https://github.com/acme/shop/pull/7',1773145800000,'merged',NULL,NULL,NULL,NULL);
CREATE TABLE pulses (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "pulses" VALUES('harness:h1',1773144000001,'ended');
CREATE TABLE rate_limits (
	"key" TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	minutes BIGINT NOT NULL, 
	resets_at BIGINT NOT NULL, 
	used_percent DOUBLE NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "rate_limits" VALUES('claude:300:29552640','claude',300,1773158400000,40.0,1773145800575);
CREATE TABLE receipts (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	sequence BIGINT NOT NULL, 
	source TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "receipts" VALUES('sync',1773145800640,1773145800633,'29a123a4434bce85');
CREATE TABLE requests (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	band BIGINT NOT NULL, 
	basis TEXT NOT NULL, 
	quality TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input BIGINT NOT NULL, 
	output BIGINT NOT NULL, 
	cache_read BIGINT NOT NULL, 
	cache_write BIGINT NOT NULL, 
	cache_write_1h BIGINT NOT NULL, 
	web_searches BIGINT NOT NULL, 
	reported_nanousd BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key")
);
INSERT INTO "requests" VALUES(1,'claude:m2','claude:s1','',1773144002000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(2,'claude:m4','claude:s1','',1773144004000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(3,'claude:m6','claude:s1','',1773144006000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(4,'claude:m8','claude:s1','',1773144008000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(5,'claude:m10','claude:s1','',1773144010000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(6,'claude:m12','claude:s1','',1773144012000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(7,'claude:m14','claude:s1','',1773144014000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(8,'claude:m17','claude:s1','',1773144017000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "requests" VALUES(9,'harness:h1/r1','harness:h1','',1773144000000,'claude-opus-4-6','standard',0,'both','exact',1,900,80,50,40,30,1,10000000);
INSERT INTO "requests" VALUES(10,'support-bot:69b00ec822965322811100000000','support-bot:5fd70591a487dc61c44727ae','',1773145800650,'claude-opus-4-6','standard',0,'tokens','exact',1,20000,1000,0,0,0,0,0);
CREATE TABLE rollups (
	session TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	band BIGINT NOT NULL, 
	basis TEXT NOT NULL, 
	quality TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input BIGINT NOT NULL, 
	output BIGINT NOT NULL, 
	cache_read BIGINT NOT NULL, 
	cache_write BIGINT NOT NULL, 
	cache_write_1h BIGINT NOT NULL, 
	web_searches BIGINT NOT NULL, 
	reported_nanousd BIGINT NOT NULL, 
	PRIMARY KEY (session, at, model, tier, band, basis, quality)
)
 WITHOUT ROWID

;
INSERT INTO "rollups" VALUES('claude:old',1755864000000,'claude-opus-4-6','standard',0,'tokens','exact',1,10000,1000,0,0,0,0,0);
INSERT INTO "rollups" VALUES('claude:s1',1773144000000,'claude-opus-4-6','standard',0,'tokens','exact',8,80000,8000,0,0,0,0,0);
INSERT INTO "rollups" VALUES('harness:h1',1773144000000,'claude-opus-4-6','standard',0,'both','exact',1,900,80,50,40,30,1,10000000);
INSERT INTO "rollups" VALUES('support-bot:5fd70591a487dc61c44727ae',1773145800000,'claude-opus-4-6','standard',0,'tokens','exact',1,20000,1000,0,0,0,0,0);
CREATE TABLE sessions (
	"key" TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	first_at BIGINT, 
	last_at BIGINT, 
	opened_at BIGINT, 
	placed_at BIGINT, 
	cwd TEXT, 
	project TEXT, 
	branch TEXT, 
	version TEXT, 
	title TEXT, 
	parent TEXT, 
	labels TEXT, 
	exit_code BIGINT, 
	fidelity TEXT, 
	unlisted_at BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "sessions" VALUES('claude:s1','claude',1773144000000,1773144018000,1773144000000,1773144000000,'/work/shop','/work/shop','fix','2.1.0','Fix the cart',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "sessions" VALUES('claude:old','claude',1755864000000,1755864001000,1755864000000,1755864000000,'/work/shop','/work/shop','fix','2.1.0',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "sessions" VALUES('harness:h1','harness',1773144000000,1773144000000,1773144000000,1773144000000,'/work/api','/work/api','main','1.0','Add a route','harness:h0',NULL,0,NULL,NULL);
INSERT INTO "sessions" VALUES('support-bot:5fd70591a487dc61c44727ae','support-bot',1773145800000,1773145800000,NULL,1773145800650,'/HOME','/HOME',NULL,NULL,NULL,NULL,'{"customer": "acme"}',NULL,NULL,NULL);
CREATE TABLE sources (
	"key" TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	stamp TEXT NOT NULL, 
	cursor TEXT NOT NULL, 
	events BIGINT NOT NULL, 
	bad_records BIGINT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "sources" VALUES('claude:/HOME/.claude/projects/-work-shop/s1.jsonl','claude','1799414254574532725:6165','{"offset": 6165, "line": 18, "mark": 1339793677, "state": {"opened": true, "placed": "s1", "responses": {"/m2": "r2", "/m4": "r4", "/m6": "r6", "/m8": "r8", "/m10": "r10", "/m12": "r12", "/m14": "r14", "/m17": "r17"}, "model": "claude-opus-4-6", "named": false}, "more": false}',27,0);
INSERT INTO "sources" VALUES('claude:/HOME/.claude/projects/-work-shop/old.jsonl','claude','1799414254574671976:747','{"offset": 747, "line": 2, "mark": 2065626353, "state": {"responses": {"/m-17280000": "r-17280000"}, "model": "claude-opus-4-6", "opened": true, "placed": "old"}, "more": false}',5,0);
CREATE TABLE state (
	id BIGINT NOT NULL, 
	revision BIGINT NOT NULL, 
	pruned_before BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "state" VALUES(1,5,1765369800000);
CREATE TABLE tombstones (
	digest INTEGER NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "tombstones" VALUES(2375366621965481184);
INSERT INTO "tombstones" VALUES(3486438969114619168);
CREATE TABLE tool_calls (
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	name TEXT, 
	status TEXT NOT NULL, 
	ended_at BIGINT, 
	duration_ms BIGINT, 
	input TEXT, 
	output TEXT, 
	input_chars BIGINT, 
	output_chars BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "tool_calls" VALUES('claude:toolu_2','claude:s1','',1773144002000,'Skill','success',1773144003000,NULL,'{"skill":"debug"}','loaded',18,6);
INSERT INTO "tool_calls" VALUES('claude:toolu_4','claude:s1','',1773144004000,'mcp__docs__find','error',1773144005000,NULL,'{"query":"cart"}','permission denied',17,17);
INSERT INTO "tool_calls" VALUES('claude:toolu_6','claude:s1','',1773144006000,'mcp__docs__find','error',1773144007000,NULL,'{"query":"cart"}','permission denied',17,17);
INSERT INTO "tool_calls" VALUES('claude:toolu_8','claude:s1','',1773144008000,'Edit','success',1773144009000,NULL,'{"file_path":"/work/shop/cart.py"}','ok',35,2);
INSERT INTO "tool_calls" VALUES('claude:toolu_10','claude:s1','',1773144010000,'Bash','success',1773144011000,NULL,'{"command":"pytest"}','3 passed in 0.12s',21,17);
INSERT INTO "tool_calls" VALUES('claude:toolu_12','claude:s1','',1773144012000,'Bash','success',1773144013000,NULL,'{"command":"git commit -am fix"}','[fix 1a2b3c4] fix',33,17);
INSERT INTO "tool_calls" VALUES('claude:toolu_14','claude:s1','',1773144014000,'Bash','success',1773144015000,NULL,'{"command":"git push --force"}','done',31,4);
INSERT INTO "tool_calls" VALUES('harness:h1/t1','harness:h1','',1773144000000,'write','success',1773144000120,120,'{"path":"app.py"}','ok',6,2);
INSERT INTO "tool_calls" VALUES('support-bot:69b00ec822965322811100000002','support-bot:5fd70591a487dc61c44727ae','',1773145800660,'Bash','blocked',1773145800660,0,'{"command":"npm publish"}','Blocked by agentobs (rule no-publish). The user''s policy forbids this. Do the task without it, or ask the user to do this part.',11,127);
INSERT INTO "tool_calls" VALUES('support-bot:69b00ec822965322811100000003','support-bot:5fd70591a487dc61c44727ae','',1773145800665,'Bash','blocked',1773145800665,0,'{"command":"git push --force"}','Held for approval by agentobs as request be1114ce (rule no-force-push). This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch. Tell the user, and try the same call again only once they have approved it.',16,257);
INSERT INTO "tool_calls" VALUES('support-bot:69b00ec822965322811100000004','support-bot:5fd70591a487dc61c44727ae','',1773145800668,'Bash','blocked',1773145800668,0,'{"command":"git reset --hard"}','Held for approval by agentobs as request 2391f007 (rule no-discarding-work). This throws away work that is not committed. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`. Tell the user, and try the same call again only once they have approved it.',16,272);
INSERT INTO "tool_calls" VALUES('support-bot:69b00ec822965322811100000005','support-bot:5fd70591a487dc61c44727ae','',1773145800669,'Bash','blocked',1773145800669,0,'{"command":"terraform destroy"}','Held for approval by agentobs as request 1c0b46d6 (rule no-infrastructure-destroy). This can tear down real infrastructure. Show the user a plan or preview (such as `terraform plan -destroy`) and let them decide. Tell the user, and try the same call again only once they have approved it.',17,288);
INSERT INTO "tool_calls" VALUES('support-bot:69b00ec822965322811100000001','support-bot:5fd70591a487dc61c44727ae','',1773145800659,'Bash','success',1773145800659,0,'{"command":"ls"}','ok',2,2);
CREATE TABLE unsent (
	session TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	version BIGINT NOT NULL, 
	PRIMARY KEY (session, at)
)
 WITHOUT ROWID

;
INSERT INTO "unsent" VALUES('claude:s1',-1,1);
INSERT INTO "unsent" VALUES('support-bot:5fd70591a487dc61c44727ae',-1,1);
INSERT INTO "unsent" VALUES('support-bot:5fd70591a487dc61c44727ae',1773145800000,6);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	session TEXT NOT NULL, 
	name TEXT NOT NULL, 
	answer TEXT NOT NULL, 
	model TEXT NOT NULL, 
	reason TEXT, 
	steps TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('claude:s1 task-completed',1773145800000,'claude:s1','task-completed','pass','gpt-5','Tests pass.','[{"id":"step","number":1}]');
CREATE INDEX ix_approvals_fingerprint ON approvals (fingerprint);
CREATE INDEX ix_claims_session ON claims (session);
CREATE INDEX ix_decisions_at ON decisions (at);
CREATE INDEX ix_decisions_call ON decisions (call);
CREATE INDEX ix_excerpts_session ON excerpts (session);
CREATE INDEX ix_notes_session ON notes (session, at);
CREATE INDEX ix_origins_change ON origins (change);
CREATE INDEX ix_rate_limits_agent ON rate_limits (agent, resets_at);
CREATE INDEX ix_requests_at ON requests (at);
CREATE INDEX ix_rollups_at ON rollups (at);
CREATE INDEX ix_sessions_opened_at ON sessions (opened_at);
CREATE INDEX ix_sources_stamp ON sources ("key", stamp, events);
CREATE INDEX ix_tool_calls_session ON tool_calls (session, name, status, at, thread, ended_at, duration_ms, input_chars, output_chars);
CREATE INDEX ix_verdicts_session ON verdicts (session);
CREATE TRIGGER unsent_rollups_insert AFTER insert ON rollups FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_rollups_update AFTER update ON rollups FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_tool_calls_insert AFTER insert ON tool_calls FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_tool_calls_update AFTER update ON tool_calls FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_notes_insert AFTER insert ON notes FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_notes_update AFTER update ON notes FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_excerpts_insert AFTER insert ON excerpts FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_excerpts_update AFTER update ON excerpts FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, NEW.at / 900000 * 900000, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_sessions_insert AFTER insert ON sessions FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_sessions_update AFTER update ON sessions FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_outcomes_insert AFTER insert ON outcomes FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_outcomes_update AFTER update ON outcomes FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_git_states_insert AFTER insert ON git_states FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_git_states_update AFTER update ON git_states FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pulses_insert AFTER insert ON pulses FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pulses_update AFTER update ON pulses FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.key, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_verdicts_insert AFTER insert ON verdicts FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_verdicts_update AFTER update ON verdicts FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pull_links_insert AFTER insert ON pull_links FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pull_links_update AFTER update ON pull_links FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) VALUES (NEW.session, -1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pull_requests_insert AFTER insert ON pull_requests FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) SELECT session, -1, 1 FROM pull_links WHERE pull = NEW.key ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_pull_requests_update AFTER update ON pull_requests FOR EACH ROW BEGIN INSERT INTO unsent (session, at, version) SELECT session, -1, 1 FROM pull_links WHERE pull = NEW.key ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_requests_move AFTER update ON requests FOR EACH ROW WHEN ((OLD.session, OLD.at / 900000 * 900000) <> (NEW.session, NEW.at / 900000 * 900000)) BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_tool_calls_move AFTER update ON tool_calls FOR EACH ROW WHEN ((OLD.session, OLD.at / 900000 * 900000) <> (NEW.session, NEW.at / 900000 * 900000)) BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
CREATE TRIGGER unsent_notes_move AFTER update ON notes FOR EACH ROW WHEN ((OLD.session, OLD.at / 900000 * 900000) <> (NEW.session, NEW.at / 900000 * 900000)) BEGIN INSERT INTO unsent (session, at, version) VALUES (OLD.session, OLD.at / 900000 * 900000 + 1, 1) ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1; END;
COMMIT;
