-- A store that the first release made. It must keep opening, so never edit it or make it anew.
PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1296847425;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE chain_entries (
    chain TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    type TEXT NOT NULL,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    task_id TEXT,
    receipt_id TEXT,
    line TEXT NOT NULL,
    PRIMARY KEY (chain, sequence)
) STRICT;
INSERT INTO "chain_entries" VALUES('3868cd1e-47f9-4f58-b4f4-e890f74d8c0f',1,'policy','/tmp/melra-format-1/workspace','uid:0',NULL,NULL,'{"chain":{"id":"3868cd1e-47f9-4f58-b4f4-e890f74d8c0f","previous":"0000000000000000000000000000000000000000000000000000000000000000","sequence":1},"owner":"uid:0","policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","policyVersion":"1","recordedAt":"2026-12-25T11:43:46.198Z","schemaVersion":"1.0.0","signature":{"algorithm":"ed25519","keyId":"d4c8fbb59e2ab16d","value":"b4qquTTNEy3TFveKitbZCgm7Wng78Szz7pE8fI0/m+KnaemNO14uMx99gddz0jwN9IxD4vKTvM/uqas7Bg52Bg=="},"source":"/tmp/melra-format-1/policy.json","type":"policy","unhinged":false,"workspace":"/tmp/melra-format-1/workspace"}');
INSERT INTO "chain_entries" VALUES('3868cd1e-47f9-4f58-b4f4-e890f74d8c0f',2,'decision','/tmp/melra-format-1/workspace','uid:0','2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90',NULL,'{"approvalId":"06c5a628-7fdc-457c-9b1e-03377bff79b6","approver":"cli:operator","chain":{"id":"3868cd1e-47f9-4f58-b4f4-e890f74d8c0f","previous":"d1778359248b901be7b3369a6be8f9e9f598df305e6d5548c70a38afbcadfaaf","sequence":2},"channel":"out_of_band","decidedAt":"2026-12-25T11:43:48.781Z","decision":"approve","owner":"uid:0","recordedAt":"2026-12-25T11:43:48.783Z","renderDigest":"38e579cd1e4adee26171d601b0da588c7cf4b0440616e6eeaa9df45d0fdfa359","schemaVersion":"1.0.0","signature":{"algorithm":"ed25519","keyId":"d4c8fbb59e2ab16d","value":"Kvl7YZnwQQJ6glsEOYuWwDXkHW8z9MkdXQy95gGBocc7UOQM2h+jIUFEBY8L455vIp+tnJkaj3YMd5AkhhWDCw=="},"taskId":"2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90","type":"decision","workspace":"/tmp/melra-format-1/workspace"}');
INSERT INTO "chain_entries" VALUES('3868cd1e-47f9-4f58-b4f4-e890f74d8c0f',3,'receipt','/tmp/melra-format-1/workspace','uid:0','2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90','8907d22b-fe61-4823-80e0-d662b5dacc22','{"boundary":"none","capability":"file.write","chain":{"id":"3868cd1e-47f9-4f58-b4f4-e890f74d8c0f","previous":"d572aa4f1749f6b6b3850ea02258cc1bf654526320914fab657459d08ec797fb","sequence":3},"changes":[{"after":"27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a","before":"2c8b08da5ce60398e1f19af0e5dccc744df274b826abe585eaba68c525434806","kind":"modified","path":"notes.txt","type":"file"}],"effect":"mutate","endedAt":"2026-12-25T11:43:52.306Z","evidence":[{"passed":true,"source":"notes.txt","strength":"state","summary":"workspace path exists","type":"file_exists"},{"digest":"27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a","passed":true,"source":"notes.txt","strength":"state","summary":"file hash matches","type":"file_hash"}],"executionGuarantee":"at-most-once","footprint":{"direct":[],"read":[],"write":["notes.txt"]},"inputDigest":"0e6dca1938deee913600d0be29870f106987ff277dabd1088eaa3c8609e08913","mode":"developer","observedEffect":{"execution":{"attempts":1,"retried":false},"path":"notes.txt","sha256":"27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a","size":4,"written":true},"owner":"uid:0","policyDecision":{"approval":{"approver":"cli:operator","channel":"out_of_band","decidedAt":"2026-12-25T11:43:48.781Z","renderDigest":"38e579cd1e4adee26171d601b0da588c7cf4b0440616e6eeaa9df45d0fdfa359"},"approvalId":"06c5a628-7fdc-457c-9b1e-03377bff79b6","outcome":"confirm","policyVersion":"1"},"policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","principal":"agent:local","receiptId":"8907d22b-fe61-4823-80e0-d662b5dacc22","recordedAt":"2026-12-25T11:43:52.307Z","redactions":[],"sandbox":{"backend":"bubblewrap","profile":"writer","profileDigest":"b7bfe6d93b33c2ff305712ebee198967dea69b89be558baee6df00fdfa34e042","unenforced":[]},"schemaVersion":"1.0.0","signature":{"algorithm":"ed25519","keyId":"d4c8fbb59e2ab16d","value":"dwwlAmOh+ejzEuxThZu/MjjCeE0gBvmEBvnac3zc79vUV8G/1tV8LMzNfvG3EjtGr3YsKfuYL040dwDp62T6Bw=="},"startedAt":"2026-12-25T11:43:51.230Z","status":"verified_success","success":true,"target":"notes.txt","taskId":"2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90","type":"receipt","undoable":true,"workspace":"/tmp/melra-format-1/workspace"}');
INSERT INTO "chain_entries" VALUES('3868cd1e-47f9-4f58-b4f4-e890f74d8c0f',4,'denial','/tmp/melra-format-1/workspace','uid:0','a5332d01-2db9-4d54-bdf4-432e229a2f6c',NULL,'{"capability":"file.read","chain":{"id":"3868cd1e-47f9-4f58-b4f4-e890f74d8c0f","previous":"2c0572d42f651083a23cb012dc2a537d7ecdd4b5d7463f6fb7da939e47a1033d","sequence":4},"effect":"read","inputDigest":"00e856f7340e282f8eadf76f3d8a4134348e12aa13751e1835194e52c8ec3494","owner":"uid:0","policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","policyVersion":"1","principal":"agent:local","reason":"path_outside_workspace","recordedAt":"2026-12-25T11:43:54.778Z","schemaVersion":"1.0.0","signature":{"algorithm":"ed25519","keyId":"d4c8fbb59e2ab16d","value":"aecoFoafGmTUs1i3mBwUcLt41LhWXv6gewrt8Gmi6flstTcgIU6SmwQ93ssP9Gro1sszqgJdWcPINJDOVfpqAw=="},"target":"../outside","taskId":"a5332d01-2db9-4d54-bdf4-432e229a2f6c","type":"denial","workspace":"/tmp/melra-format-1/workspace"}');
CREATE TABLE chain_heads (
    chain TEXT PRIMARY KEY,
    signed_head TEXT NOT NULL
) STRICT;
INSERT INTO "chain_heads" VALUES('3868cd1e-47f9-4f58-b4f4-e890f74d8c0f','{"chain":{"digest":"8bb0742e62ee62ea20e2082ca3a2764bf9528a602211e170bc28594a4f8b092f","id":"3868cd1e-47f9-4f58-b4f4-e890f74d8c0f","sequence":4},"schemaVersion":"1.0.0","signature":{"algorithm":"ed25519","keyId":"d4c8fbb59e2ab16d","value":"2co9ufJkYLrw6s+XiiPh14gGOzc3FrucWRmL5qc0Y4ZRls+HeFvQ9gxBf1C5gmopFheLKF28hpM95DMtHYFiDQ=="},"type":"head"}');
CREATE TABLE change_chunks (
    task_id TEXT NOT NULL REFERENCES tasks (id),
    number INTEGER NOT NULL,
    sealed_chunk BLOB NOT NULL,
    PRIMARY KEY (task_id, number)
) STRICT;
INSERT INTO "change_chunks" VALUES('2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90',0,X'0107326B837A07C60049EE7DB056B1C666F02EF1B857F131ECBAFAFFB390F37CE164BC9B0E9EDC666AFB65E91B');
CREATE TABLE change_sets (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id),
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    -- held, applying, applied; or, with no manifest: expired, unrecorded
    state TEXT NOT NULL,
    -- When it came to be in that state.
    since TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    -- Whether the task also changed things that no manifest lists.
    wrote_directly INTEGER NOT NULL DEFAULT 0,
    sealed_manifest BLOB
) STRICT;
INSERT INTO "change_sets" VALUES('2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90','/tmp/melra-format-1/workspace','uid:0','applied','2026-12-25T11:43:51.949Z',483,0,X'0107326B837A07C60026EFB286FBEC80F14C411FD167FCC7BAE42DA6380738AAADF523D2CC165758D98B9594D61FB5EE4AA2F673BD9C0CEB2391538A0D6CF4A03F7D0682128B52EBFBB5CC59F6993E9F0AAF883082D434A02827B474FE0A867059DBFBE608F8D4AD6F552D18113AEBBF87F0C9496984622BF79F590D1AA5376522401A56AF63F38126C9F6BD732866EAA1B565B7D9F853C8B51E1A901F8AD68517FD0938788B7012A8248C3BA5B292FCBE19823E120BB42F41E7252475CB4FEB0832DE983D001755454C6DE31EF49EB9BDCEC031F9E2698CE77471035F7C528C353C857F09FC2FAE9B3DBBAE2B13BB1B494B0FA37B398483A54F678CCED49925CFA5D47E8008A42BBF95B2F2351DFFAB18BD57DE8A0E86F8DD7A887980F8BABD92F66BEFB2D2A292115179017E76658C6A2A45B2DA4B850D242B94D2E47E4C0E5C72725593D59EC122FD95802D513AAF2413F5E3325710FE4E29EE24BE5F6B98E36C02DEA3F53CF5E933EE08AD0B5FA4864DBB1700D488978835C671FB1F1A2CD70AAC0E611E0BF4C264D16EE6069EE3C36E136D25842B64F678F3DCDA689F971F3FFB32C45AE7AB9A14734D5D24D5ED2023B3D4D18B8A46D5C062BE973E1931BBBE56E2AA0A764A846D4323AA1EF74DE56E10A1461EF8D7968301');
CREATE TABLE grant_uses (
    task_id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    amount INTEGER NOT NULL DEFAULT 0,
    used_at TEXT NOT NULL
) STRICT;
CREATE TABLE leases (
    fence INTEGER PRIMARY KEY AUTOINCREMENT,
    resource TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    host TEXT NOT NULL,
    boot_id TEXT NOT NULL,
    pid_namespace INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    start_time INTEGER NOT NULL,
    expires_at TEXT NOT NULL
) STRICT;
CREATE TABLE plans (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id),
    sealed_plan BLOB NOT NULL
) STRICT;
INSERT INTO "plans" VALUES('2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90',X'0107326B837A07C600B4BF5DE4888C4FCDAC27B52D27E86C586985FC8E313523E6F3A3EB6CBA7E3C09CECD13C6CE5C727A5588276149EC0DD93CF3A7085BC766C71750F066E2A956D56ABA34938B54E3B937F32CAE4813641E0A8BB287E1BE19286B85115148917905CAC10FFDA3D20D130842A11A7C63615E36450CED32F3FBF56A83593189F0350B7AB108D0BB3FD00F1A136BFCCEB18D10792DDCFF08D05A095E1B3D837B11CC72281ABB499899FE175AB68D569AC9292AA8DAA69CF8DE21F3F494280D3BA289CE99929980A64FE030884D653129E72A22E5C7135E42AF38ED27666D023E69C7B145FEE6EFB3268F4DD955C13CC39C5CB789E74E5A6DE1A332FEE844B2A07D0DF8CD19074E7376400A26F7E4E36F82674C90DECBF50ED5322E008C46395FA940CBEE25CDDC4D872CC4B17CC506B3C489C42AB2577B6B0BF68AF338F48A33F5FBCC7EAC5D57D7062EB523205B28154D417BA786B58E121B539C34AA01749DDB849120233F7ED86431099AF9671D9ACDC8111E924403A2683155AE4400118114E5DC23BDDEA9328995C430FE8919A10AB7489192389D990FE64A3CD595208881AE71491F3466198A6FD2603773157BD68630A3D76AFF6D86F43AAF9E6EC6F033849886A5F17C8C76B9157E0BC213B33BB7465C5C20E1062CDC575EAA1ADF2314C8953C2732677F9AC615B9146A7CC2EC9C7C342C2A8FA5A02E0B89894178E17CADB07FA7CAD1240A7BBCB2A689AEFCA3ACFB93DB028EB07C76D04DAE03995665158A8CD3BC0F33725D67776506AAFCC2CC63EB6022D83FA4CB96EBF86F6B0E8F25EBF8AEC433DFAE1E616C5DD75528AE48A95FB06BAE5C79848AF682FFDF1DEF3C174A2CBFAB9E39B88118B4BFF46A937555D5A5A72066BD94DD6933007BE224BB');
INSERT INTO "plans" VALUES('a5332d01-2db9-4d54-bdf4-432e229a2f6c',X'0107326B837A07C6000458E0DB35FC3B76710735AFB33A2B89E279FC442524A492E19EFDA5E8F5211357D3523DC1D28A6D8F885C62DAFEF3297BDF4376BDE6166DD6DF07829E28D3495A0E18B4CE9DFD0B197BC7482581FD5778FCD8710950FC4978C307D568D507E1FA0DC510DD6ADA767AEED84A5D5B18C5BDCF84D48D2532A85319C970A2750BF35E910921916FC9F5333FEFCE6A39499BE7E0C4C587D7407C2A1A1F40FE231A243D96DE62E7182F798F5F5CE8F8FF471FF91368F7A11EC1F770F27F45CA77EE87C3FA4CD9238CECA69A53DFDB8CA384EC72C568114F1B04493C56049EFEE38216A6925962C9623687298428247DEA1A6DA34260537EBE7AEB1B6AFEFBB99592663CA061D1D8A934666874EC45E4406B7A46B15C258496C753CB743595350C36ED0C9B5186AFC6B0AD196E66257356F17E4F5BEFED064C60C8BC3545410151FF28864DA46297A702C119FDABA3BFBADE7A4A00613EEC91D72162865F240789D6AE586D242D186D1A5A03C78A05BC78B49CDD6E2C31545E514E28EB2DF2B5E5EC7F0D7FFB7476197D3E139FD315C5F848FA7C46866A275472338C219C1AD78463CEE1EA6C97469B323CADDF6A502871348C81C5867880DED05FD2F110B6A5696349');
INSERT INTO "plans" VALUES('faf810d7-f100-40ad-9d9b-3a388f1bbfc4',X'0107326B837A07C60075C3066B8157CD588E7021CD762A0EB22E2F7EDAF752B34F332DCF16C77433A05E3A6EBB6CAC2E391338E99654F05593D89A8BCAB595A17D090AA8B4D5CAEB8C8649D10B57A9DCD177674B825D745789BD117E4BF723EE8FBAF4B0DB4392525C386309A5FBA83A5DC7218D64E73C4FF068A74116FF4D5399C222AB91482B9CF28343F2A700089BD492D67BCCB36F37B267C61B12AC78CA6529AF3F99865E67BFBB5A17D67BB04A4045AA58A5433B6CF7DF64402D3FAB178CEB4D038CBB601E53D9F1C196FE0CCF1A104EAC373CC0C357E73F8F60CFC049A51E39A0FF04BBD35D5E270720B587C2C0D819D3B0F62FC5ACD1B501503099FC3E0F1752800A48B8AA92FE16181DB7AC9F333F7374100D9F79204B2CBFEA788E86ED965EB67BBD832D540A807CC8A45E3955717C78614EF68ABA3B73B49CE3C1003333E3DB190AED3550ECBEC697065953AD47EB10018018D055C80BF23F0C95C0BD4732E4E3D873E6161C1B88CE07608106E8962F1764A781F2CF85FC214E7EBC930EAB23AA769F07EEA19430B563131498ADE1DE3D9E12463B23862ED0F0713B8E107FBA178C00EF60B4A9375C0FF926832A1B89C17DB243545A884BCB4538F4E4408E894F92CAB5FC2E64E5E25FFF2B45ABC2804BDB3D781860A69A2A2C71B68C4F42ABE839162A48BFD3E78A651C2DD4ECFEE8FCB7DE988EBAB7901D683827B26D673281BBB5764160002910AD838910B6521E9B0ADD51A99E96D5906EC6C26AD757A92DA43741BEA714490B70CFE374C7CD359D47A6867299961ACA0C4C77FC2BFBF2AAEF4B5A4A2FF28820575606AA25E74890FD43A0471AAE353E251B9431211C3E8222A3B5D77763D38BDF106C92A642FD78D1BA9F4744C544C8F9E4247B8F53331A79C03B3F');
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    status TEXT NOT NULL,
    revision INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    idempotency_digest TEXT,
    request_digest TEXT,
    document TEXT NOT NULL,
    certificate TEXT,
    -- What is known of a run so far, or an output that no caller has received.
    sealed_progress BLOB
) STRICT;
INSERT INTO "tasks" VALUES('2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90','/tmp/melra-format-1/workspace','uid:0','verified_success',3,'2026-12-25T11:43:46.247Z','2026-12-25T11:43:52.306Z',0,NULL,NULL,'{"id":"2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90","workspace":"/tmp/melra-format-1/workspace","owner":"uid:0","mode":"developer","capability":"file.write","target":"notes.txt","request":{"goal":"[REDACTED_SENSITIVE_FIELD]","operation":{"kind":"file","action":"write","path":"notes.txt","content":"[REDACTED_SENSITIVE_FIELD]","encoding":"utf8","recursive":false},"constraints":"[REDACTED_SENSITIVE_FIELD]","forbiddenEffects":[],"budget":{"maxSteps":10,"maxDurationMs":120000,"maxRetries":2},"requiredEvidence":[{"type":"file_exists","path":"notes.txt"},{"type":"file_hash","path":"notes.txt","sha256":"27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a"}],"reconciliation":[]},"status":"verified_success","policyDecision":{"outcome":"confirm","effect":"mutate","risk":"medium","reason":"explicit_approval_required","policyVersion":"1","traits":[]},"policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","approval":{"approvalId":"06c5a628-7fdc-457c-9b1e-03377bff79b6","taskId":"2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90","actionDigest":"922c67e0c1a4414d1b2abbc1e06b1f6d62098a2b8f3cc93b3075ec5a7172515f","expiresAt":"2027-01-24T11:43:46.251Z"},"approvedBy":{"approvalId":"06c5a628-7fdc-457c-9b1e-03377bff79b6","taskId":"2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90","renderDigest":"38e579cd1e4adee26171d601b0da588c7cf4b0440616e6eeaa9df45d0fdfa359","channel":"out_of_band","approver":"cli:operator","decidedAt":"2026-12-25T11:43:48.781Z"},"attempts":1,"result":{"path":"notes.txt","written":true,"size":4,"sha256":"27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a","execution":{"attempts":1,"retried":false}},"receiptIds":["8907d22b-fe61-4823-80e0-d662b5dacc22"],"certificateId":"ac91e4c6-0ff9-43aa-a7c9-87a9805ab9a3","createdAt":"2026-12-25T11:43:46.247Z","startedAt":"2026-12-25T11:43:51.230Z","updatedAt":"2026-12-25T11:43:52.306Z","revision":3}','{"schemaVersion": "1.0.0", "certificateId": "ac91e4c6-0ff9-43aa-a7c9-87a9805ab9a3", "taskId": "2cb9c0a8-c87d-42a8-9b53-9021e7ea7c90", "goal": "[REDACTED_SENSITIVE_FIELD]", "result": "VERIFIED_SUCCESS", "mode": "developer", "approvalChannel": "out_of_band", "policyVersion": "1", "receiptIds": ["8907d22b-fe61-4823-80e0-d662b5dacc22"], "evidence": [{"type": "file_exists", "passed": true, "summary": "workspace path exists", "strength": "state", "source": "notes.txt"}, {"type": "file_hash", "passed": true, "summary": "file hash matches", "strength": "state", "source": "notes.txt", "digest": "27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a"}], "createdAt": "2026-12-25T11:43:52.317Z", "digest": "ed9bbb20ee90207c6ef9fbadf0d13d880fbd89186e2d2201baf7b1cae9bfb421"}',NULL);
INSERT INTO "tasks" VALUES('a5332d01-2db9-4d54-bdf4-432e229a2f6c','/tmp/melra-format-1/workspace','uid:0','policy_blocked',0,'2026-12-25T11:43:54.761Z','2026-12-25T11:43:54.761Z',0,NULL,NULL,'{"id":"a5332d01-2db9-4d54-bdf4-432e229a2f6c","workspace":"/tmp/melra-format-1/workspace","owner":"uid:0","mode":"developer","capability":"file.read","target":"../outside","request":{"goal":"[REDACTED_SENSITIVE_FIELD]","operation":{"kind":"file","action":"read","path":"../outside","encoding":"utf8","recursive":false},"constraints":"[REDACTED_SENSITIVE_FIELD]","forbiddenEffects":[],"budget":{"maxSteps":10,"maxDurationMs":120000,"maxRetries":2},"requiredEvidence":[],"reconciliation":[]},"status":"policy_blocked","policyDecision":{"outcome":"deny","effect":"read","risk":"low","reason":"path_outside_workspace","policyVersion":"1","traits":[]},"policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","advice":{"cause":"''../outside'' leads outside the workspace, /tmp/melra-format-1/workspace.","fix":"Name a path inside it. A link is followed only if it stays inside."},"receiptIds":[],"createdAt":"2026-12-25T11:43:54.761Z","updatedAt":"2026-12-25T11:43:54.761Z","revision":0}',NULL,NULL);
INSERT INTO "tasks" VALUES('faf810d7-f100-40ad-9d9b-3a388f1bbfc4','/tmp/melra-format-1/workspace','uid:0','awaiting_approval',0,'2026-12-25T11:43:56.662Z','2026-12-25T11:43:56.662Z',0,NULL,NULL,'{"id":"faf810d7-f100-40ad-9d9b-3a388f1bbfc4","workspace":"/tmp/melra-format-1/workspace","owner":"uid:0","mode":"developer","capability":"file.write","target":"notes.txt","request":{"goal":"[REDACTED_SENSITIVE_FIELD]","operation":{"kind":"file","action":"write","path":"notes.txt","content":"[REDACTED_SENSITIVE_FIELD]","encoding":"utf8","recursive":false},"constraints":"[REDACTED_SENSITIVE_FIELD]","forbiddenEffects":[],"budget":{"maxSteps":10,"maxDurationMs":120000,"maxRetries":2},"requiredEvidence":[{"type":"file_exists","path":"notes.txt"},{"type":"file_hash","path":"notes.txt","sha256":"f6936912184481f5edd4c304ce27c5a1a827804fc7f329f43d273b8621870776"}],"reconciliation":[]},"status":"awaiting_approval","policyDecision":{"outcome":"confirm","effect":"mutate","risk":"medium","reason":"explicit_approval_required","policyVersion":"1","traits":[]},"policyDigest":"5bbad5ea471fb5cad3f892bc8e7c8edcace1f61bada2d68851df519fe1ce568f","approval":{"approvalId":"11a4ee1b-1f3f-4b38-b700-5ec3b3bec69e","taskId":"faf810d7-f100-40ad-9d9b-3a388f1bbfc4","actionDigest":"9e3a277c7e1aee2bab4e0c82b089828a32eb43ac2a9a6c6df14d3bda44dcfef6","expiresAt":"2027-01-24T11:43:56.673Z"},"receiptIds":[],"createdAt":"2026-12-25T11:43:56.662Z","updatedAt":"2026-12-25T11:43:56.662Z","revision":0}',NULL,NULL);
CREATE INDEX tasks_by_status ON tasks (status, workspace, created_at);
CREATE UNIQUE INDEX tasks_by_idempotency ON tasks (workspace, owner, idempotency_digest)
    WHERE idempotency_digest IS NOT NULL;
CREATE INDEX chain_entries_by_task ON chain_entries (task_id) WHERE task_id IS NOT NULL;
CREATE UNIQUE INDEX chain_entries_by_receipt ON chain_entries (receipt_id) WHERE receipt_id IS NOT NULL;
CREATE INDEX chain_policies ON chain_entries (chain, workspace, sequence) WHERE type = 'policy';
CREATE INDEX change_sets_by_time ON change_sets (workspace, since);
CREATE INDEX grant_uses_by_grant ON grant_uses (grant_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('leases',1);
COMMIT;
