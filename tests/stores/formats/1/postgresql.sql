CREATE SCHEMA leanburn;
CREATE TABLE leanburn.epochs (
    job text NOT NULL,
    run bigint NOT NULL,
    epoch bigint NOT NULL,
    steps bigint NOT NULL,
    time_s double precision NOT NULL,
    energy_j double precision,
    steps_time_s double precision NOT NULL,
    steps_energy_j double precision,
    metric double precision,
    power_limit_w double precision,
    energy_source text NOT NULL,
    device_energy_j text NOT NULL,
    data_wait_s double precision
);
CREATE TABLE leanburn.format (
    version bigint NOT NULL
);
CREATE TABLE leanburn.heartbeats (
    id text NOT NULL,
    heard_at timestamp with time zone NOT NULL
);
CREATE TABLE leanburn.identity (
    id text NOT NULL
);
CREATE TABLE leanburn.profiles (
    job text NOT NULL,
    hardware text NOT NULL,
    batch_size bigint NOT NULL,
    found_limit_w double precision NOT NULL,
    generation bigint NOT NULL,
    pace_limit_w double precision,
    pace_sample_time_s double precision,
    pace_sample_energy_j double precision
);
CREATE TABLE leanburn.runs (
    job text NOT NULL,
    run bigint NOT NULL,
    id text NOT NULL,
    hardware text NOT NULL,
    target text NOT NULL,
    recurrence bigint NOT NULL,
    is_probe bigint NOT NULL,
    batch_size bigint NOT NULL,
    start_batch_size bigint NOT NULL,
    candidates text NOT NULL,
    seed bigint NOT NULL,
    max_epochs bigint NOT NULL,
    reason text NOT NULL,
    started_at text NOT NULL,
    eta double precision NOT NULL,
    max_slowdown double precision,
    top_power_w double precision,
    energy_source text NOT NULL,
    outcome text,
    power_limit_w double precision,
    epochs bigint NOT NULL,
    time_s double precision NOT NULL,
    energy_j double precision,
    cost double precision,
    start_up_time_s double precision,
    start_up_energy_j double precision,
    epoch_time_s double precision,
    epoch_energy_j double precision,
    untuned_epoch_time_s double precision,
    untuned_epoch_energy_j double precision,
    samples bigint,
    is_sound bigint NOT NULL,
    found_limit_w double precision,
    warnings text NOT NULL
);
CREATE TABLE leanburn.settings (
    job text NOT NULL,
    hardware text NOT NULL,
    target text NOT NULL,
    batch_sizes text NOT NULL,
    start bigint NOT NULL,
    samples bigint,
    max_epochs bigint NOT NULL,
    eta double precision NOT NULL,
    beta double precision NOT NULL,
    policy text NOT NULL,
    seed bigint NOT NULL,
    has_prober bigint NOT NULL
);
CREATE TABLE leanburn.windows (
    job text NOT NULL,
    run bigint NOT NULL,
    epoch bigint NOT NULL,
    first_step bigint NOT NULL,
    warmup_steps bigint NOT NULL,
    profile_steps bigint NOT NULL,
    power_limit_w double precision,
    time_s double precision NOT NULL,
    energy_j double precision,
    batch_size bigint NOT NULL,
    samples bigint NOT NULL,
    weight double precision NOT NULL,
    disturbance text,
    energy_source text NOT NULL,
    start_s double precision,
    generation bigint NOT NULL
);
INSERT INTO leanburn.epochs VALUES ('job', 1, 1, 800, 48.332532030030876, 7990.839700250471, 48.332532030030876, 7990.839700250471, 0.3333333333333333, NULL, 'simulated', '[7990.839700250471]', 0.000129721);
INSERT INTO leanburn.epochs VALUES ('job', 1, 2, 800, 47.52516105336861, 8167.015251230101, 47.52516105336861, 8167.015251230101, 0.6666666666666666, 175, 'simulated', '[8167.015251230101]', 6.981600000000001e-05);
INSERT INTO leanburn.epochs VALUES ('job', 1, 3, 800, 48.33667790072482, 8214.393844769926, 48.33667790072482, 8214.393844769926, 1, 175, 'simulated', '[8214.393844769926]', 6.8078e-05);
INSERT INTO leanburn.epochs VALUES ('job', 2, 1, 200, 33.51668626103126, 6305.494680170175, 33.51668626103126, 6305.494680170175, 0.3333333333333333, NULL, 'simulated', '[6305.494680170175]', 8.701200000000001e-05);
INSERT INTO leanburn.epochs VALUES ('job', 2, 2, 200, 32.04480722512312, 6282.658553603556, 32.04480722512312, 6282.658553603556, 0.6666666666666666, 200, 'simulated', '[6282.658553603556]', 2.0087e-05);
INSERT INTO leanburn.epochs VALUES ('job', 2, 3, 200, 32.60727846850095, 6240.939742072351, 32.60727846850095, 6240.939742072351, 1, 200, 'simulated', '[6240.939742072351]', 1.8401999999999998e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 1, 100, 32.07513165124354, 5794.982833815448, 32.07513165124354, 5794.982833815448, 0.25, NULL, 'simulated', '[5794.982833815448]', 4.1652999999999996e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 2, 100, 31.559854812311194, 5268.077314003441, 31.559854812311194, 5268.077314003441, 0.5, 175, 'simulated', '[5268.077314003441]', 1.2921e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 3, 100, 31.714839476870218, 5417.028111400492, 31.714839476870218, 5417.028111400492, 0.75, 175, 'simulated', '[5417.028111400492]', 1.2332e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 4, 100, 31.42708817519066, 5301.722875628759, 31.42708817519066, 5301.722875628759, 1, 175, 'simulated', '[5301.722875628759]', 1.0675999999999999e-05);
INSERT INTO leanburn.epochs VALUES ('job', 4, 1, 400, 34.309683024231745, 7120.3476277406035, 34.309683024231745, 7120.3476277406035, 0.3333333333333333, NULL, 'simulated', '[7120.3476277406035]', 8.7346e-05);
INSERT INTO leanburn.epochs VALUES ('job', 4, 2, 400, 32.74065773620417, 7195.7924083590015, 32.74065773620417, 7195.7924083590015, 0.6666666666666666, 225, 'simulated', '[7195.7924083590015]', 4.1244e-05);
INSERT INTO leanburn.epochs VALUES ('job', 6, 1, 400, 39.18502926824375, 6626.003799597607, 39.18502926824375, 6626.003799597607, 0.3333333333333333, NULL, 'simulated', '[6626.003799597607]', 9.925800000000002e-05);
INSERT INTO leanburn.format VALUES (1);
INSERT INTO leanburn.heartbeats VALUES ('ab79b9749312540c398202a96f590d28', '2026-12-25 09:14:49.937988+00');
INSERT INTO leanburn.identity VALUES ('b2839ed121c633c7a668d0d8b7bd727e');
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 32, 250, 0, 175, 0.0018564516036472115, 0.3190240332511758);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 128, 250, 0, 200, 0.001251750282231372, 0.24541634975013893);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 256, 250, 0, 175, 0.001232806828605906, 0.20578427007825945);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated a40 x1', 64, 300, 0, 225, 0.0012789319428204754, 0.2810856409515235);
INSERT INTO leanburn.profiles VALUES ('job', 'unmetered', 64, 0, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 64, 250, 0, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 6, 'ab79b9749312540c398202a96f590d28', 'simulated v100 x1', 'at least 1', 6, 0, 64, 32, '[4,8,16,32,64,128,256]', 2145237005, 100, 'a trial: it has a 24% chance to beat 128, for an expected gain of 0.18 runs over the next 18 and a loss of 0.08 now', '2026-12-25T09:14:49Z', 0.5, NULL, 250, 'simulated', NULL, 175, 1, 39.18502926824375, 6626.003799597607, 8211.130558329272, 0, 0, 38.08281722211435, 6471.749255224948, 35.34615157519103, 7655.360581947892, 25600, 1, 250, '');
INSERT INTO leanburn.runs VALUES ('job', 1, '474fdc3b181769d5e3ff9023c8e227a1', 'simulated v100 x1', 'at least 1', 1, 0, 32, 32, '[4,8,16,32,64,128,256]', 132987545, 100, 'the starting size, or the nearest that can run', '2026-12-25T09:14:48Z', 0.5, NULL, 250, 'simulated', 'reached', 175, 3, 144.1943709841243, 24372.248796250497, 30210.420771140787, 0, 0, 47.72776863387101, 8120.225756809011, 46.041130990534135, 9030.219387024092, 25600, 1, 250, '');
INSERT INTO leanburn.runs VALUES ('job', 2, '3fb97c7e4dc14c796ec644cb605f9ed1', 'simulated v100 x1', 'at least 1', 2, 0, 128, 32, '[4,8,16,32,64,128,256]', 1317523513, 100, 'a trial: it has a 53% chance to beat 32, for an expected gain of 3.09 runs over the next 18 and a loss of 0.09 now', '2026-12-25T09:14:48Z', 0.5, NULL, 250, 'simulated', 'reached', 200, 3, 98.16877195465534, 18829.092975846084, 21685.64298225496, 0, 0, 32.11074980945688, 6205.767959150243, 31.028641306412823, 7233.817756899742, 25600, 1, 250, '');
INSERT INTO leanburn.runs VALUES ('job', 3, 'bc01028b3186b69df7531b00058d2cf0', 'simulated v100 x1', 'at least 1', 3, 0, 256, 32, '[4,8,16,32,64,128,256]', 2567924697, 100, 'a trial: it has a 49% chance to beat 128, for an expected gain of 0.74 runs over the next 18 and a loss of 0.06 now', '2026-12-25T09:14:49Z', 0.5, NULL, 250, 'simulated', 'reached', 175, 4, 126.77691411561561, 21781.81113484814, 26738.019831876023, 0, 0, 31.63846954275144, 5344.419949438599, 27.80540856438257, 6661.8116259932785, 25600, 1, 250, '');
INSERT INTO leanburn.runs VALUES ('job', 4, '73097eddd720e8ca8000bf4155858d44', 'simulated a40 x1', '', 4, 0, 64, 64, '[64]', 85391658, 2, 'the only candidate', '2026-12-25T09:14:49Z', 0.5, 1.1, 300, 'simulated', 'completed', 225, 2, 67.05034076043592, 14316.140036099605, 17215.62113211519, 0, 0, 32.722468920305886, 7134.869851093549, 30.74690307120961, 7716.155064845088, 25600, 1, 300, '');
INSERT INTO leanburn.runs VALUES ('job', 5, 'cb5d6e814705fed89aed3fec419dd23f', 'unmetered', 'at most 0.1', 5, 0, 64, 64, '[8,16,32,64,128,256,512]', 1561996726, 100, 'the starting size, or the nearest that can run', '2026-12-25T09:14:49Z', 0.5, NULL, NULL, 'none', 'failed', NULL, 0, 0.0010219130000000002, NULL, 0.0010219130000000002, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, NULL, '');
INSERT INTO leanburn.settings VALUES ('job', 'simulated a40 x1', '', 'null', 64, NULL, 2, 0.5, 2, 'leanburn', 0, 0);
INSERT INTO leanburn.settings VALUES ('job', 'unmetered', 'at most 0.1', 'null', 64, NULL, 100, 0.5, 2, 'leanburn', 0, 0);
INSERT INTO leanburn.settings VALUES ('job', 'simulated v100 x1', 'at least 1', 'null', 32, NULL, 100, 0.5, 2, 'leanburn', 0, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 8, 6, 18, 250, 1.0429216774071923, 200.50272212104014, 32, 576, 1, NULL, 'simulated', 0.7957587424406849, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 34, 6, 18, 100, 1.5886721957728387, 154.20549240485968, 32, 576, 1, NULL, 'simulated', 2.476244619758793, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 60, 4, 12, 175, 0.7081999630064546, 119.80837926987215, 32, 384, 1, NULL, 'simulated', 4.478893610096783, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 78, 6, 17, 150, 1.07543265359301, 159.07614326040925, 32, 544, 1, NULL, 'simulated', 5.689643484162065, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 103, 5, 16, 250, 0.9005956228436229, 176.4968948042217, 32, 512, 1, NULL, 'simulated', 7.175252059033955, 0);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 126, 6, 18, 150, 1.1472325577289588, 169.08923940294835, 32, 576, 1, NULL, 'simulated', 8.570159777050922, 0);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 8, 2, 7, 250, 1.0733512571363564, 247.34682483896938, 128, 896, 1, NULL, 'simulated', 1.5267890244696756, 0);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 18, 2, 7, 100, 1.9953811915859676, 192.500627068041, 128, 896, 1, NULL, 'simulated', 3.3185279241848797, 0);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 28, 2, 4, 200, 0.6310246038624943, 121.7999279430046, 128, 512, 1, NULL, 'simulated', 5.924788227505877, 0);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 35, 2, 7, 175, 1.189542249728098, 201.5335156064791, 128, 896, 1, NULL, 'simulated', 7.059781792974902, 0);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 45, 2, 6, 250, 0.9188288366442521, 214.31079258104, 128, 768, 1, NULL, 'simulated', 8.724079877442225, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 8, 2, 4, 250, 1.116998690378927, 266.2739829876592, 256, 1024, 1, NULL, 'simulated', 2.7869345079865564, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 15, 2, 4, 100, 2.2080968346731327, 212.14560346114126, 256, 1024, 1, NULL, 'simulated', 5.275956925643839, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 22, 1, 4, 175, 1.2736567619437764, 214.64393771333107, 256, 1024, 1, NULL, 'simulated', 8.35392803614958, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 28, 1, 4, 200, 1.2145101037014285, 238.069391981355, 256, 1024, 1, NULL, 'simulated', 10.24074542193285, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 34, 1, 4, 225, 1.1365121439869679, 245.19805034314595, 256, 1024, 1, NULL, 'simulated', 12.04614373360371, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 40, 2, 4, 175, 1.2705193591681159, 215.05304635255834, 256, 1024, 1, NULL, 'simulated', 14.104453281103986, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 47, 1, 4, 225, 1.1728746671911772, 256.2949073086784, 256, 1024, 1, NULL, 'simulated', 15.98531162853076, 0);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 53, 2, 4, 250, 1.12196727110069, 271.50497922260683, 256, 1024, 1, NULL, 'simulated', 18.00724348454152, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 8, 4, 13, 300, 0.9959971903426741, 249.46816137751728, 64, 832, 1, NULL, 'simulated', 0.9342819275462854, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 27, 4, 14, 225, 1.1503319924461994, 250.24858622660236, 64, 896, 1, NULL, 'simulated', 2.4113613934696496, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 47, 4, 13, 100, 2.5578972163034033, 250.60288326811667, 64, 832, 1, NULL, 'simulated', 4.503586593163777, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 65, 2, 6, 200, 0.5093718656117145, 97.71152097120057, 64, 384, 1, NULL, 'simulated', 7.428821552420738, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 75, 4, 12, 300, 0.9209398820880335, 230.0475052184113, 64, 768, 1, NULL, 'simulated', 8.42210218623769, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 93, 4, 14, 200, 1.1993543559092945, 237.23360714746286, 64, 896, 1, NULL, 'simulated', 9.834355018903787, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 113, 4, 12, 300, 0.92364721627251, 230.5055852074097, 64, 768, 1, NULL, 'simulated', 11.514822720571589, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 131, 4, 13, 200, 1.1132243110741662, 216.66637068865066, 64, 832, 1, NULL, 'simulated', 12.936559207863448, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 150, 4, 12, 300, 0.9221888687484316, 226.12890548142377, 64, 768, 1, NULL, 'simulated', 14.533795766025907, 0);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 168, 4, 14, 200, 1.202320387950241, 235.94651446898206, 64, 896, 1, NULL, 'simulated', 15.952314113437296, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 8, 4, 12, 250, 1.046003162329201, 224.7418219357543, 64, 768, 1, NULL, 'simulated', 1.057359922467423, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 26, 4, 12, 100, 1.8360197733778656, 178.97281707244179, 64, 768, 1, NULL, 'simulated', 2.900773755642608, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 43, 2, 7, 175, 0.6636398299141568, 113.18088159028207, 64, 448, 1, NULL, 'simulated', 5.082716939725451, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 54, 4, 11, 200, 0.9938183250575037, 192.23148167135844, 64, 704, 1, NULL, 'simulated', 6.311637908281675, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 71, 4, 12, 175, 1.1499410354433568, 193.46821450466268, 64, 768, 1, NULL, 'simulated', 7.870960461852584, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 89, 4, 11, 200, 1.0126707888001718, 198.4135182079758, 64, 704, 1, NULL, 'simulated', 9.58424729048365, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 106, 4, 11, 150, 1.111141795791191, 162.70744212319505, 64, 704, 1, NULL, 'simulated', 11.186244623369243, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 122, 3, 10, 150, 1.0178040857768487, 147.10451042141813, 64, 640, 1, NULL, 'simulated', 12.703252062608833, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 136, 3, 10, 150, 1.0302265259660661, 148.8710892168524, 64, 640, 1, NULL, 'simulated', 14.136022512362763, 0);
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 150, 3, 10, 250, 0.8963896202279216, 194.13638708845838, 64, 640, 1, NULL, 'simulated', 15.535390493883048, 0);
ALTER TABLE ONLY leanburn.epochs
    ADD CONSTRAINT epochs_pkey PRIMARY KEY (job, run, epoch);
ALTER TABLE ONLY leanburn.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leanburn.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leanburn.profiles
    ADD CONSTRAINT profiles_pkey PRIMARY KEY (job, hardware, batch_size, found_limit_w);
ALTER TABLE ONLY leanburn.runs
    ADD CONSTRAINT runs_id_key UNIQUE (id);
ALTER TABLE ONLY leanburn.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (job, run);
ALTER TABLE ONLY leanburn.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (job, hardware, target);
ALTER TABLE ONLY leanburn.windows
    ADD CONSTRAINT windows_pkey PRIMARY KEY (job, run, epoch, first_step);
