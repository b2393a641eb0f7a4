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
CREATE TABLE leanburn.logs (
    job text NOT NULL,
    run bigint NOT NULL,
    number bigint NOT NULL,
    epoch bigint NOT NULL,
    step bigint NOT NULL,
    time_s double precision NOT NULL,
    energy_j double precision,
    name text NOT NULL,
    value double precision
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
    warnings text NOT NULL,
    wrap_up_time_s double precision,
    wrap_up_energy_j double precision,
    untuned_time_s double precision,
    untuned_energy_j double precision,
    untuned_time_sd_s double precision,
    untuned_energy_sd_j double precision,
    untuned_epoch_time_sd_s double precision,
    untuned_epoch_energy_sd_j double precision,
    final_metric double precision,
    best_metric double precision,
    tolerance double precision,
    reference_metric double precision,
    paused_time_s double precision,
    paused_energy_j double precision,
    ranks bigint,
    steps bigint,
    max_steps bigint,
    by_steps bigint,
    micro_batch_size bigint,
    start_micro_batch_size bigint,
    settings text,
    start_settings text,
    choices text,
    gpus bigint,
    in_steps_time_s double precision,
    in_steps_energy_j double precision,
    data_wait_s double precision,
    evaluation_time_s double precision,
    evaluation_energy_j double precision,
    checkpoint_time_s double precision,
    checkpoint_energy_j double precision,
    padding_share double precision,
    "precision" text,
    trainer text,
    logged bigint,
    metric_name text,
    local_batch_size bigint,
    task text,
    generation_time_s double precision,
    generation_energy_j double precision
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
    has_prober bigint NOT NULL,
    tolerance double precision,
    max_steps bigint,
    micro_batch_size bigint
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
    generation bigint NOT NULL,
    block bigint,
    work bigint,
    micro_batch_size bigint,
    settings text
);
INSERT INTO leanburn.epochs VALUES ('job', 1, 1, 800, 45.878586170973854, 5644.727493727596, 45.878586170973854, 5644.727493727596, 0.3333333333333333, NULL, 'simulated', '[5644.727493727596]', 0.0007464829999999999);
INSERT INTO leanburn.epochs VALUES ('job', 1, 2, 800, 45.986767283480404, 5743.977645246709, 45.986767283480404, 5743.977645246709, 0.6666666666666666, NULL, 'simulated', '[5743.977645246709]', 0.000726181);
INSERT INTO leanburn.epochs VALUES ('job', 1, 3, 800, 46.26989409144004, 5770.723149339601, 46.26989409144004, 5770.723149339601, 1, NULL, 'simulated', '[5770.723149339601]', 0.0005161639999999999);
INSERT INTO leanburn.epochs VALUES ('job', 2, 1, 200, 32.77997888461426, 4076.8295327986893, 32.77997888461426, 4076.8295327986893, 0.3333333333333333, NULL, 'simulated', '[4076.8295327986893]', 0.000219802);
INSERT INTO leanburn.epochs VALUES ('job', 2, 2, 200, 32.93838441317517, 3799.5661237090844, 32.93838441317517, 3799.5661237090844, 0.6666666666666666, NULL, 'simulated', '[3799.5661237090844]', 0.00017526300000000002);
INSERT INTO leanburn.epochs VALUES ('job', 2, 3, 200, 33.366727284621575, 3975.3025426318427, 33.366727284621575, 3975.3025426318427, 1, NULL, 'simulated', '[3975.3025426318427]', 0.000140047);
INSERT INTO leanburn.epochs VALUES ('job', 3, 1, 100, 29.693064156514495, 3794.887863980005, 29.693064156514495, 3794.887863980005, 0.25, NULL, 'simulated', '[3794.887863980005]', 8.2402e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 2, 100, 31.280940421375107, 3700.276835894461, 31.280940421375107, 3700.276835894461, 0.5, NULL, 'simulated', '[3700.276835894461]', 3.9682000000000004e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 3, 100, 32.3899871275424, 3276.199915196041, 32.3899871275424, 3276.199915196041, 0.75, NULL, 'simulated', '[3276.199915196041]', 5.9467999999999994e-05);
INSERT INTO leanburn.epochs VALUES ('job', 3, 4, 100, 33.363739800339616, 3630.4763451125145, 33.363739800339616, 3630.4763451125145, 1, NULL, 'simulated', '[3630.4763451125145]', 7.3548e-05);
INSERT INTO leanburn.epochs VALUES ('job', 4, 1, 100, 12.67943806206151, 2041.9218544887306, 12.67943806206151, 2041.9218544887306, 1, 300, 'simulated', '[2041.9218544887306]', 0.000106806);
INSERT INTO leanburn.epochs VALUES ('job', 4, 2, 100, 7.816550619294315, 1384.3068043312824, 7.816550619294315, 1384.3068043312824, 0.5, 300, 'simulated', '[1384.3068043312824]', 4.9743e-05);
INSERT INTO leanburn.epochs VALUES ('job', 5, 1, 100, 8.17829186271232, 1369.9801877297145, 8.17829186271232, 1369.9801877297145, 1, NULL, 'simulated', '[1369.9801877297145]', 0.000103675);
INSERT INTO leanburn.epochs VALUES ('job', 5, 2, 100, 7.9983193457745365, 1447.0246501057063, 7.9983193457745365, 1447.0246501057063, 0.5, NULL, 'simulated', '[1447.0246501057063]', 5.8773e-05);
INSERT INTO leanburn.epochs VALUES ('job', 6, 1, 50, 13.133564073216766, 2069.952617952353, 13.133564073216766, 2069.952617952353, 1, 300, 'simulated', '[2069.952617952353]', 3.9488e-05);
INSERT INTO leanburn.epochs VALUES ('job', 6, 2, 50, 6.46789534747484, 1217.9463998486299, 6.46789534747484, 1217.9463998486299, 0.5, 300, 'simulated', '[1217.9463998486299]', 2.1133000000000002e-05);
INSERT INTO leanburn.epochs VALUES ('job', 8, 1, 400, 37.17829190470288, 4514.480165564747, 37.17829190470288, 4514.480165564747, 0.3333333333333333, NULL, 'simulated', '[4514.480165564747]', 0.000477502);
INSERT INTO leanburn.epochs VALUES ('job', 8, 2, 400, 37.30693495537755, 4637.369313181499, 37.30693495537755, 4637.369313181499, 0.6666666666666666, NULL, 'simulated', '[4637.369313181499]', 0.000207798);
INSERT INTO leanburn.epochs VALUES ('job', 8, 3, 400, 37.72787231013271, 4578.466617057291, 37.72787231013271, 4578.466617057291, 1, NULL, 'simulated', '[4578.466617057291]', 0.000166345);
INSERT INTO leanburn.epochs VALUES ('job', 9, 1, 0, 0.006321544, NULL, 0, NULL, 0.9, NULL, 'none', '[]', NULL);
INSERT INTO leanburn.epochs VALUES ('job', 9, 2, 0, 0.0034331169999999994, NULL, 0, NULL, 0.5, NULL, 'none', '[]', NULL);
INSERT INTO leanburn.epochs VALUES ('job', 10, 1, 200, 31.5953975867453, 3999.883717270551, 31.5953975867453, 3999.883717270551, 0.3333333333333333, NULL, 'simulated', '[3999.883717270551]', 9.873000000000001e-05);
INSERT INTO leanburn.format VALUES (4);
INSERT INTO leanburn.heartbeats VALUES ('0ff1283b394b42c59ac8bf5b1ec9694a', '2027-01-03 02:16:29.96413+00');
INSERT INTO leanburn.identity VALUES ('b8cdbc32aacd41f48ff728de3686608e');
INSERT INTO leanburn.logs VALUES ('job', 4, 1, 1, 100, 12.67943806206151, 2041.9218544887306, 'loss', 1);
INSERT INTO leanburn.logs VALUES ('job', 4, 2, 2, 200, 20.495988681355826, 3426.2286588200127, 'loss', 0.5);
INSERT INTO leanburn.logs VALUES ('job', 5, 1, 1, 100, 8.17829186271232, 1369.9801877297145, 'loss', 1);
INSERT INTO leanburn.logs VALUES ('job', 5, 2, 2, 200, 16.176611208486854, 2817.004837835421, 'loss', 0.5);
INSERT INTO leanburn.logs VALUES ('job', 6, 1, 1, 50, 13.133564073216766, 2069.952617952353, 'loss', 1);
INSERT INTO leanburn.logs VALUES ('job', 6, 2, 2, 100, 19.601459420691604, 3287.899017800983, 'loss', 0.5);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated a40 x1', 128, 300, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'unmetered', 64, 0, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 32, 250, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 256, 250, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated a40 x1', 64, 300, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 64, 250, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'unmetered', 8, 0, 0, NULL, NULL, NULL);
INSERT INTO leanburn.profiles VALUES ('job', 'simulated v100 x1', 128, 250, 0, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 1, '39b4f62e064b47c5ae050913c1f1e254', 'simulated v100 x1', 'at least 1', 1, 0, 32, 32, '[4,8,16,32,64,128,256]', 132987545, 100, 'the starting size, or the nearest that can run', '2026-12-31T09:19:42Z', 0.5, NULL, 250, 'simulated', 'reached', 250, 3, 138.1352475458943, 17159.428288313906, 25846.62008739374, 0, 0, 45.5168701198525, 5831.194427945355, 45.5168701198525, 5831.194427945355, 25600, 1, 250, '', 0, 0, 136.19342910988797, 17443.067886123143, 0.6954537920944504, 99.07764882929163, 0, 0, 1, 1, NULL, NULL, NULL, NULL, 1, 2400, NULL, NULL, NULL, NULL, NULL, NULL, '{"settings":[{"chosen":"250","name":"power_limit","own":"250","values":[{"cost":1.036,"value":"100"},{"cost":1.0,"value":"125"},{"cost":1.0,"value":"250"}],"why":"no_gain"}]}', 1, 138.1352475458943, 17159.428288313906, 0.0019888279999999998, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 3, 'a9400ed6e43d4c299f02c7c43c9494a5', 'simulated v100 x1', 'at least 1', 3, 0, 256, 32, '[4,8,16,32,64,128,256]', 2567924697, 100, 'a trial: it has a 50% chance to beat 128, for an expected gain of 0.78 runs over the next 18 and a loss of 0.05 now', '2026-12-31T09:19:44Z', 0.5, NULL, 250, 'simulated', 'reached', 100, 4, 126.72773150577162, 14401.84096018302, 23041.886918312965, 0, 0, 32.84404267441072, 3162.9095567083823, 29.321169284568153, 4450.741227957488, 25600, 1, 250, '', 0, 0, 115.60422523496445, 17538.868622356422, 2.5752666766872214, 413.2448128608834, 0.7478100931734296, 121.23665088823996, 1, 1, NULL, NULL, NULL, NULL, 1, 400, NULL, NULL, NULL, NULL, NULL, NULL, '{"settings":[{"chosen":"100","name":"power_limit","own":"250","values":[{"cost":0.965,"value":"100"},{"cost":1.005,"value":"125"},{"cost":0.996,"value":"150"},{"cost":1.0,"value":"250"}],"why":"cheapest"}]}', 1, 126.72773150577162, 14401.84096018302, 0.00025509999999999997, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 5, '6ec5f339687e453b85eb2a23596be6b5', 'simulated a40 x1', 'fixed schedule (lower is better)', 5, 0, 64, 64, '[8,16,32,64,128,256,512]', 1561996726, 2, 'the starting size''s final metric and its spread are not known yet', '2026-12-31T09:19:45Z', 0.5, NULL, 300, 'simulated', 'completed', 300, 2, 16.176611208486854, 2817.004837835421, 3834.994100190738, 0, 0, 7.808537142156263, 1410.2637706531832, 30.342740356307324, 5052.282930917168, 6400, 1, 300, '', 0, 0, 60.56444381261037, 10077.971363146975, 9.583178794605853, 1691.4918465379387, 3.7612552694356913, 686.6174927405444, 0.5, 0.5, 0.1, 0.5, NULL, NULL, 1, 200, NULL, NULL, 64, 8, '{"kernel":"tiled"}', '{"kernel":"direct"}', '{"settings":[{"chosen":"64","name":"micro_batch_size","own":"8","values":[{"cost":1.0,"value":"8"},{"cost":0.383,"start_s":0.005,"value":"32"},{"cost":0.264,"start_s":0.002,"value":"64"}],"why":"cheapest"},{"chosen":"tiled","name":"kernel","own":"direct","values":[{"cost":0.273,"value":"direct"},{"cost":0.264,"start_s":0.0,"value":"tiled"}],"why":"cheapest"},{"chosen":"300","name":"power_limit","own":"300","values":[{"cost":0.272,"value":"150"},{"cost":0.265,"value":"175"},{"cost":0.264,"value":"300"}],"why":"no_gain"}]}', 1, 16.176611208486854, 2817.004837835421, 0.000162448, 0, 0, 0, 0, 0.25, NULL, NULL, 2, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 2, '064cf9fe33e74e12a0f07aaf26c7f256', 'simulated v100 x1', 'at least 1', 2, 0, 128, 32, '[4,8,16,32,64,128,256]', 1317523513, 100, 'a trial: it has a 53% chance to beat 32, for an expected gain of 3.09 runs over the next 18 and a loss of 0.09 now', '2026-12-31T09:19:43Z', 0.5, NULL, 250, 'simulated', 'reached', 125, 3, 99.08509058241101, 11851.698199139617, 18311.485422371185, 0, 0, 32.71347542809468, 3936.908167177302, 30.97027850142229, 4573.0332809393985, 25600, 1, 250, '', 0, 0, 91.54925624902502, 13402.006892668247, 1.9710543437426724, 309.8686681565448, 0.7616178070393538, 126.15813929806684, 1, 1, NULL, NULL, NULL, NULL, 1, 600, NULL, NULL, NULL, NULL, NULL, NULL, '{"settings":[{"chosen":"125","name":"power_limit","own":"250","values":[{"cost":0.992,"value":"100"},{"cost":0.984,"value":"125"},{"cost":1.0,"value":"250"}],"why":"cheapest"}]}', 1, 99.08509058241101, 11851.698199139617, 0.000535112, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 4, '5a7972e8169a4b47949dfb33121a24b1', 'simulated a40 x1', 'fixed schedule (lower is better)', 4, 0, 64, 64, '[8,16,32,64,128,256,512]', 85391658, 2, 'the starting size''s final metric and its spread are not known yet', '2026-12-31T09:19:45Z', 0.5, NULL, 300, 'simulated', 'completed', 300, 2, 20.495988681355826, 3426.2286588200127, 4787.51263161338, 0, 0, 7.553974519856835, 1297.0583511158336, 29.243341800214125, 4649.036338699456, 6400, 1, 300, '', 0, 0, 58.520204978199516, 9285.888343432453, 8.98347222293577, 1559.873068435125, 3.763078603213788, 706.445163739168, 0.5, 0.5, 0.1, NULL, NULL, NULL, 1, 200, NULL, NULL, 64, 8, '{"kernel":"tiled"}', '{"kernel":"direct"}', '{"settings":[{"chosen":"64","name":"micro_batch_size","own":"8","values":[{"cost":1.0,"value":"8"},{"cost":0.383,"start_s":0.005,"value":"32"},{"cost":0.265,"start_s":0.014,"value":"64"}],"why":"cheapest"},{"chosen":"tiled","name":"kernel","own":"direct","values":[{"cost":0.273,"value":"direct"},{"cost":0.265,"start_s":0.0,"value":"tiled"}],"why":"cheapest"},{"chosen":"300","name":"power_limit","own":"300","values":[{"cost":0.265,"value":"300"}],"why":"too_short"}]}', 1, 20.495988681355826, 3426.228658820013, 0.000156549, 0, 0, 0, 0, 0.25, NULL, NULL, 2, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 6, '09d7fbb41010407893606d9a12aa681f', 'simulated a40 x1', 'fixed schedule (lower is better)', 6, 0, 128, 64, '[8,16,32,64,128,256,512]', 2145237005, 2, 'a trial: it is one step on from 64, and likely to be cheaper', '2026-12-31T09:19:46Z', 0.5, NULL, 300, 'simulated', 'completed', 300, 2, 19.601459420691604, 3287.899017800983, 4584.1684220042325, 0, 0, 6.265833092971256, 1207.9709626749914, 23.885400726308816, 3320.2649688893193, 6400, 1, 300, '', 0, 0, 47.985450499191366, 6677.08406235919, 7.618776420961605, 1082.1356088482596, 3.7637208232302117, 549.6583125106541, 0.5, 0.5, 0.1, 0.5, NULL, NULL, 1, 100, NULL, NULL, 128, 8, '{"kernel":"direct"}', '{"kernel":"direct"}', '{"settings":[{"chosen":"128","name":"micro_batch_size","own":"8","values":[{"cost":1.0,"value":"8"},{"cost":0.443,"start_s":0.0,"value":"32"},{"cost":0.295,"start_s":0.013,"value":"128"}],"why":"cheapest"},{"chosen":"direct","name":"kernel","own":"direct","values":[{"cost":0.295,"value":"direct"},{"cost":0.329,"start_s":0.0,"value":"tiled"}],"why":"no_gain"},{"chosen":"300","name":"power_limit","own":"300","values":[{"cost":0.295,"value":"300"}],"why":"too_short"}]}', 1, 19.601459420691604, 3287.899017800983, 6.0621e-05, 0, 0, 0, 0, 0.25, NULL, NULL, 2, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 7, '52acaf7eea964b8cab2a3e7a28a8198f', 'unmetered', 'at most 0.1', 7, 0, 64, 64, '[8,16,32,64,128,256,512]', 2915283008, 100, 'the starting size, or the nearest that can run', '2026-12-31T09:19:46Z', 0.5, NULL, NULL, 'none', 'failed', NULL, 0, 0.0017237630000000001, NULL, 0.0017237630000000001, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, NULL, '', 0, NULL, 0.0017237630000000001, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 8, 'f176177d2a80460faf2860e07aa042cd', 'simulated v100 x1', 'at least 1', 8, 0, 64, 32, '[4,8,16,32,64,128,256]', 2801816906, 100, 'a trial: it has a 23% chance to beat 128, for an expected gain of 0.16 runs over the next 18 and a loss of 0.09 now', '2026-12-31T09:19:47Z', 0.5, NULL, 250, 'simulated', 'reached', 125, 3, 112.21309917021314, 13730.316095803537, 20891.79544417841, 0, 0, 37.24234029168207, 4493.794837887597, 36.608169477808985, 5042.724991752149, 25600, 1, 250, 'history', 0, 0, 109.03174214642695, 14979.268630782419, 2.350433677241145, 380.4311247236372, 0.6308760277252461, 109.528974767287, 1, 1, NULL, NULL, NULL, NULL, 1, 1200, NULL, NULL, NULL, NULL, NULL, NULL, '{"settings":[{"chosen":"125","name":"power_limit","own":"250","values":[{"cost":0.999,"value":"100"},{"cost":0.972,"value":"125"},{"cost":1.0,"value":"250"}],"why":"cheapest"}]}', 1, 112.21309917021314, 13730.316095803537, 0.000851645, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.runs VALUES ('job', 9, 'cad6bbe70d1c4ceba58a764d822cd568', 'unmetered', 'fixed schedule (lower is better)', 9, 0, 8, 8, '[1,2,4,8,16,32,64]', 3021060980, 100, 'the starting size''s final metric is not known yet', '2027-01-03T02:16:29Z', 0.5, NULL, NULL, 'none', 'completed', NULL, 2, 0.013770688, NULL, 0.013770688, NULL, NULL, 0.0048773305, NULL, 0.0048773305, NULL, NULL, 1, NULL, '', 0.003699896000000001, NULL, 0.013770688, NULL, 0, NULL, NULL, NULL, 0.5, 0.5, 0.1, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'val loss', NULL);
INSERT INTO leanburn.runs VALUES ('job', 10, '0ff1283b394b42c59ac8bf5b1ec9694a', 'simulated v100 x1', 'at least 1', 10, 0, 128, 32, '[4,8,16,32,64,128,256]', 823755206, 100, 'it has the lowest expected cost, and no other size is worth a trial', '2027-01-03T02:16:29Z', 0.5, NULL, 250, 'simulated', NULL, 125, 1, 31.5953975867453, 3999.883717270551, 5949.366556978438, 0, 0, 31.878634045824796, 3830.822600940256, 30.05401071614327, 4449.432163834643, 25600, 1, 250, '', NULL, NULL, 28.05789257377747, 4111.763059671681, 1.076382398432273, 169.82236518869107, 0.6348159573711265, 105.96449759560663, 0.3333333333333333, 0.3333333333333333, NULL, NULL, NULL, NULL, 1, 200, NULL, NULL, NULL, NULL, NULL, NULL, '{"settings":[{"chosen":"125","name":"power_limit","own":"250","values":[{"cost":0.998,"value":"100"},{"cost":0.986,"value":"125"},{"cost":0.995,"value":"150"},{"cost":1.0,"value":"250"}],"why":"cheapest"}]}', 1, 31.5953975867453, 3999.883717270551, 9.873000000000001e-05, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leanburn.settings VALUES ('job', 'simulated a40 x1', 'fixed schedule (lower is better)', 'null', 64, NULL, 2, 0.5, 2, 'leanburn', 0, 0, 0.1, NULL, 8);
INSERT INTO leanburn.settings VALUES ('job', 'unmetered', 'at most 0.1', 'null', 64, NULL, 100, 0.5, 2, 'leanburn', 0, 0, NULL, NULL, NULL);
INSERT INTO leanburn.settings VALUES ('job', 'unmetered', 'fixed schedule (lower is better)', 'null', 8, NULL, 100, 0.5, 2, 'leanburn', 0, 0, 0.1, NULL, NULL);
INSERT INTO leanburn.settings VALUES ('job', 'simulated v100 x1', 'at least 1', 'null', 32, NULL, 100, 0.5, 2, 'leanburn', 0, 0, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 29, 0, 10, 250, 0.5874338878875667, 72.41917842913361, 32, 320, 1, NULL, 'simulated', 1.7243774174626068, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 39, 0, 12, 250, 0.6602977311035891, 91.48698740299164, 32, 384, 1, NULL, 'simulated', 2.311811305350173, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 8, 6, 15, 250, 0.932488307432995, 116.16649309305762, 32, 480, 1, NULL, 'simulated', 0.7918891100296117, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 108, 0, 15, 100, 0.9543911981498541, 92.49139995815119, 32, 480, 1, NULL, 'simulated', 6.332739820167357, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 125, 6, 18, 250, 0.9872064098780928, 134.0328950756383, 32, 576, 1, NULL, 'simulated', 7.72271979058311, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 149, 0, 18, 250, 1.0510185187039554, 139.0284897543579, 32, 576, 1, NULL, 'simulated', 8.709926200461203, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 53, 6, 13, 250, 0.7409314470852117, 98.82271581897334, 32, 416, 1, NULL, 'simulated', 3.432677478360027, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 72, 0, 13, 250, 0.7010312738125171, 88.23738494148495, 32, 416, 1, NULL, 'simulated', 4.173608925445238, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 87, 6, 15, 100, 0.9406494663302052, 95.90932040120947, 32, 480, 1, NULL, 'simulated', 5.392090353837152, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 169, 6, 15, 125, 0.8496522410271243, 100.3150736423197, 32, 480, 1, NULL, 'simulated', 10.24021322585417, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 190, 0, 12, 125, 0.6793133620802543, 85.3323356305973, 32, 384, 1, NULL, 'simulated', 11.089865466881294, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 204, 6, 11, 125, 0.6830507964776, 81.16170150197172, 32, 352, 1, NULL, 'simulated', 12.248846760013246, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 221, 0, 15, 125, 0.8760698231337276, 103.45274473859354, 32, 480, 1, NULL, 'simulated', 12.931897556490846, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 238, 6, 17, 250, 0.9709640429248427, 123.21967023158118, 32, 544, 1, NULL, 'simulated', 14.234573415169555, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 261, 0, 17, 250, 0.9210807777698413, 108.77023030868372, 32, 544, 1, NULL, 'simulated', 15.205537458094398, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 280, 6, 17, 125, 0.909118988627263, 114.64809072154912, 32, 544, 1, NULL, 'simulated', 16.62349199674984, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 303, 0, 10, 125, 0.6038040948032624, 74.95956730866692, 32, 320, 1, NULL, 'simulated', 17.532610985377104, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 315, 6, 16, 250, 0.99070942834771, 127.8154796292265, 32, 512, 1, NULL, 'simulated', 18.575472271224186, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 337, 0, 16, 250, 0.9132521956644553, 115.46516835584407, 32, 512, 1, NULL, 'simulated', 19.566181699571896, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 355, 6, 14, 125, 0.8804240804254633, 107.4979666385575, 32, 448, 1, NULL, 'simulated', 20.91472483433614, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 375, 0, 16, 125, 0.8420839754997118, 105.46545040528872, 32, 512, 1, NULL, 'simulated', 21.795148914761604, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 393, 6, 10, 250, 0.5743059662916821, 72.62684839752683, 32, 320, 1, NULL, 'simulated', 23.119995625611654, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 409, 0, 10, 250, 0.5490807580988992, 68.02674174904541, 32, 320, 1, NULL, 'simulated', 23.694301591903336, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 421, 6, 11, 250, 0.6049775695566701, 78.06156092565652, 32, 352, 1, NULL, 'simulated', 24.70290091914254, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 438, 0, 14, 250, 0.7943803690208249, 103.60816085593206, 32, 448, 1, NULL, 'simulated', 25.30787848869921, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 454, 6, 16, 125, 0.8358553677437257, 98.8820274257705, 32, 512, 1, NULL, 'simulated', 26.580692365445078, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 476, 0, 12, 125, 0.6619498536988679, 79.62219626535625, 32, 384, 1, NULL, 'simulated', 27.416547733188803, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 490, 6, 18, 250, 0.9843942635594871, 125.13917702266735, 32, 576, 1, NULL, 'simulated', 28.539574773663244, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 514, 0, 10, 250, 0.5965603776742157, 77.17884624526005, 32, 320, 1, NULL, 'simulated', 29.52396903722273, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 526, 6, 10, 125, 0.6354357279686589, 80.3788462835546, 32, 320, 1, NULL, 'simulated', 30.55596680232971, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 542, 0, 13, 125, 0.7094071681654555, 87.80682221123516, 32, 416, 1, NULL, 'simulated', 31.19140253029837, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 557, 6, 12, 100, 0.6984754848147361, 67.11629420837835, 32, 384, 1, NULL, 'simulated', 32.41498605089341, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 575, 0, 10, 100, 0.6676008114638563, 62.78106350284952, 32, 320, 1, NULL, 'simulated', 33.11346153570815, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 587, 6, 18, 250, 1.0011382009709138, 125.90111884412636, 32, 576, 1, NULL, 'simulated', 34.22844270373125, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 611, 0, 15, 250, 0.8232065882318267, 107.48303057657449, 32, 480, 1, NULL, 'simulated', 35.22958090470216, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 628, 6, 17, 125, 0.8833951089938878, 108.17526228708084, 32, 544, 1, NULL, 'simulated', 36.5022683870463, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 651, 0, 11, 125, 0.6289751200850944, 76.8508927663006, 32, 352, 1, NULL, 'simulated', 37.38566349604019, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 664, 6, 17, 250, 0.922797009403979, 115.30979232301343, 32, 544, 1, NULL, 'simulated', 38.475332223667635, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 687, 0, 16, 250, 0.8401670553595153, 108.07044401390158, 32, 512, 1, NULL, 'simulated', 39.398129233071614, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 705, 6, 14, 250, 0.7231904966146487, 85.73995993524386, 32, 448, 1, NULL, 'simulated', 40.713019454710036, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 725, 0, 11, 250, 0.6403147843591483, 83.3122954911787, 32, 352, 1, NULL, 'simulated', 41.436209951324685, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 738, 6, 14, 125, 0.7928169757251382, 94.04345225122779, 32, 448, 1, NULL, 'simulated', 42.53307498272875, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 1, 758, 0, 13, 125, 0.7362013450743561, 87.3137911492413, 32, 416, 1, NULL, 'simulated', 43.32589195845389, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 0, 6, 13, 125, 0.7496525394632556, 93.3216233067933, 32, 416, 1, NULL, 'simulated', 46.210614029642905, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 19, 0, 17, 125, 1.0519505303436816, 125.18369348601846, 32, 544, 1, NULL, 'simulated', 46.96026656910616, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 38, 6, 15, 250, 0.8285671126061303, 105.03041294594823, 32, 480, 1, NULL, 'simulated', 48.47225579656525, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 59, 0, 14, 250, 0.7640912923523189, 95.01144514022326, 32, 448, 1, NULL, 'simulated', 49.30082290917138, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 75, 6, 10, 125, 0.5468547765959073, 62.403019775059875, 32, 320, 1, NULL, 'simulated', 50.56851039422836, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 91, 0, 17, 125, 1.0334391705456625, 126.4025558881367, 32, 544, 1, NULL, 'simulated', 51.11536517082427, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 110, 6, 17, 250, 0.8761781305805556, 110.86942242349596, 32, 544, 1, NULL, 'simulated', 52.626395074139396, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 133, 0, 17, 250, 1.0501439893723514, 134.4409969367789, 32, 544, 1, NULL, 'simulated', 53.50257320471995, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 152, 6, 18, 250, 0.9734392064044002, 123.09853130917236, 32, 576, 1, NULL, 'simulated', 54.99111232836195, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 176, 0, 15, 250, 0.8006050531342979, 103.66570627456895, 32, 480, 1, NULL, 'simulated', 55.96455153476635, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 193, 6, 17, 125, 0.957103973883477, 118.57673434593744, 32, 544, 1, NULL, 'simulated', 57.27124057498897, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 216, 0, 12, 125, 0.7057672254362686, 80.93650556609009, 32, 384, 1, NULL, 'simulated', 58.22834454887245, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 230, 6, 15, 250, 0.8452200110375898, 107.23655605484146, 32, 480, 1, NULL, 'simulated', 59.30853733466855, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 251, 0, 17, 250, 0.9257632738155053, 116.76697532241451, 32, 544, 1, NULL, 'simulated', 60.15375734570614, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 270, 6, 12, 125, 0.6694082206549226, 77.69279184459629, 32, 384, 1, NULL, 'simulated', 61.555756033834754, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 288, 0, 11, 125, 0.6041453717826784, 74.56198808396493, 32, 352, 1, NULL, 'simulated', 62.22516425448968, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 301, 6, 10, 250, 0.526550336606121, 68.7860805241371, 32, 320, 1, NULL, 'simulated', 63.30277025782289, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 317, 0, 15, 250, 0.8844925197338682, 112.59372616577275, 32, 480, 1, NULL, 'simulated', 63.829320594429014, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 334, 6, 16, 125, 0.9044595421532478, 111.08244837946313, 32, 512, 1, NULL, 'simulated', 65.15570029803997, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 356, 0, 18, 125, 1.0318412686091278, 130.86790903493238, 32, 576, 1, NULL, 'simulated', 66.06015984019322, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 376, 6, 15, 250, 0.8319385693218635, 104.25824675404328, 32, 480, 1, NULL, 'simulated', 67.55588363243872, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 397, 0, 14, 250, 0.9095044316514134, 122.12592114432118, 32, 448, 1, NULL, 'simulated', 68.38782220176059, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 413, 6, 17, 125, 1.0955467900686529, 132.04871740035014, 32, 544, 1, NULL, 'simulated', 69.74376190947112, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 436, 0, 12, 125, 0.6819964231388269, 86.18296980469677, 32, 384, 1, NULL, 'simulated', 70.83930869953977, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 450, 6, 16, 250, 0.8532181609624985, 108.05760247042963, 32, 512, 1, NULL, 'simulated', 71.93159944905102, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 472, 0, 17, 250, 0.9804666121272021, 131.32736291508445, 32, 544, 1, NULL, 'simulated', 72.78481761001352, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 491, 6, 18, 125, 1.0325332135095096, 122.86310551524184, 32, 576, 1, NULL, 'simulated', 74.27873794235303, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 515, 0, 17, 125, 0.9153553031863026, 114.79580785534745, 32, 544, 1, NULL, 'simulated', 75.31127115586254, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 534, 6, 11, 125, 0.5940754945492017, 70.59586420508458, 32, 352, 1, NULL, 'simulated', 76.70570829688276, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 551, 0, 12, 125, 0.6522418483423138, 77.58895622318232, 32, 384, 1, NULL, 'simulated', 77.29978379143196, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 565, 6, 12, 250, 0.7237373928292499, 89.85764039326205, 32, 384, 1, NULL, 'simulated', 78.41158169782489, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 583, 0, 12, 250, 0.6830808588513406, 86.9110901863387, 32, 384, 1, NULL, 'simulated', 79.13531909065414, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 597, 6, 17, 125, 1.0612695878396181, 133.6798168936275, 32, 544, 1, NULL, 'simulated', 80.27343921359085, 0, 20, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 620, 0, 17, 125, 0.9861420240530094, 122.40390315651712, 32, 544, 1, NULL, 'simulated', 81.33470880143047, 0, 20, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 639, 6, 10, 250, 0.6289624043808146, 81.2365788538209, 32, 320, 1, NULL, 'simulated', 82.77206964634267, 0, 20, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 655, 0, 14, 250, 0.7506232392522065, 96.04837078778655, 32, 448, 1, NULL, 'simulated', 83.40103205072349, 0, 20, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 671, 6, 17, 125, 0.96112000219766, 117.88664510735907, 32, 544, 1, NULL, 'simulated', 84.65981092627653, 0, 21, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 694, 0, 17, 125, 1.0294395165201564, 127.68726947926734, 32, 544, 1, NULL, 'simulated', 85.6209309284742, 0, 21, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 713, 6, 14, 250, 0.8329376047245205, 115.04738053152141, 32, 448, 1, NULL, 'simulated', 87.1220381136063, 0, 21, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 2, 733, 0, 16, 250, 0.9143147408136514, 114.13037613945198, 32, 512, 1, NULL, 'simulated', 87.95497571833081, 0, 21, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 0, 6, 13, 125, 0.8378223730724272, 104.03088357841443, 32, 416, 1, NULL, 'simulated', 92.24871035623731, 0, 22, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 19, 0, 11, 125, 0.685854976327775, 83.13678435667862, 32, 352, 1, NULL, 'simulated', 93.08653272930974, 0, 22, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 32, 6, 14, 250, 0.8144663864011505, 100.49333790576566, 32, 448, 1, NULL, 'simulated', 94.20120119747455, 0, 22, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 52, 0, 12, 250, 0.6693592989175841, 84.38925391856174, 32, 384, 1, NULL, 'simulated', 95.0156675838757, 0, 22, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 107, 6, 10, 250, 0.5457574402749543, 69.07759280245773, 32, 320, 1, NULL, 'simulated', 98.5545199369831, 0, 23, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 123, 0, 16, 250, 0.9249179888147694, 119.6060844308231, 32, 512, 1, NULL, 'simulated', 99.10027737725805, 0, 23, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 141, 6, 16, 125, 0.9674545176906122, 114.22643359734684, 32, 512, 1, NULL, 'simulated', 100.49782213038807, 0, 24, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 163, 0, 11, 125, 0.6390258144224958, 76.92307348777467, 32, 352, 1, NULL, 'simulated', 101.46527664807869, 0, 24, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 66, 6, 17, 125, 0.9538457801053255, 116.5801964405673, 32, 544, 1, NULL, 'simulated', 96.12873164205338, 0, 23, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 89, 0, 16, 125, 0.9686306735773798, 114.8385519736803, 32, 512, 1, NULL, 'simulated', 97.0825774221587, 0, 23, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 176, 6, 13, 250, 0.7977896590987257, 104.58816984538498, 32, 416, 1, NULL, 'simulated', 102.60206054365278, 0, 24, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 195, 0, 12, 250, 0.6420153810885694, 82.71701911186938, 32, 384, 1, NULL, 'simulated', 103.39985020275151, 0, 24, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 209, 6, 9, 125, 0.4990409802786644, 65.06314799347274, 32, 288, 1, NULL, 'simulated', 104.52446350173577, 0, 25, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 224, 0, 11, 125, 0.6599172474037118, 77.74006514762186, 32, 352, 1, NULL, 'simulated', 105.02350448201443, 0, 25, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 237, 6, 13, 250, 0.7622093866650772, 99.1279430015602, 32, 416, 1, NULL, 'simulated', 106.1753090564339, 0, 25, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 256, 0, 12, 250, 0.7435744545541496, 94.1301888986527, 32, 384, 1, NULL, 'simulated', 106.93751844309898, 0, 25, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 270, 6, 12, 250, 0.7079685485491183, 93.9201326381808, 32, 384, 1, NULL, 'simulated', 108.14311140431971, 0, 26, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 288, 0, 10, 250, 0.5831867425489321, 79.46540071919844, 32, 320, 1, NULL, 'simulated', 108.85107995286883, 0, 26, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 300, 6, 9, 125, 0.5288471228929126, 63.08327595631454, 32, 288, 1, NULL, 'simulated', 109.89386230632773, 0, 26, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 315, 0, 11, 125, 0.6229267797061624, 75.39545131624436, 32, 352, 1, NULL, 'simulated', 110.42270942922065, 0, 26, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 328, 6, 10, 250, 0.6018731075358232, 77.86174969795138, 32, 320, 1, NULL, 'simulated', 111.48312794071006, 0, 27, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 344, 0, 11, 250, 0.6174516072336473, 78.19314208823016, 32, 352, 1, NULL, 'simulated', 112.08500104824589, 0, 27, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 357, 6, 11, 125, 0.5672754985516093, 67.20573544808394, 32, 352, 1, NULL, 'simulated', 113.12954626879942, 0, 27, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 374, 0, 15, 125, 0.7587283351474241, 94.22068149424558, 32, 480, 1, NULL, 'simulated', 113.69682176735103, 0, 27, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 391, 6, 18, 250, 1.0395887684799021, 137.90345487716695, 32, 576, 1, NULL, 'simulated', 114.90894094833719, 0, 28, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 415, 0, 10, 250, 0.5652639822579317, 73.22627667347842, 32, 320, 1, NULL, 'simulated', 115.94852971681709, 0, 28, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 427, 6, 12, 125, 0.7174854363799881, 81.80680719838347, 32, 384, 1, NULL, 'simulated', 117.03220183894891, 0, 28, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 445, 0, 14, 125, 0.8106885036104359, 93.02981598233418, 32, 448, 1, NULL, 'simulated', 117.7496872753289, 0, 28, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 461, 6, 17, 125, 1.0388732293880878, 126.61525292888291, 32, 544, 1, NULL, 'simulated', 119.00493219031657, 0, 29, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 484, 0, 15, 125, 0.8835699985128826, 106.03385585925025, 32, 480, 1, NULL, 'simulated', 120.04380541970465, 0, 29, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 501, 6, 14, 250, 0.7600096204558895, 100.93684742946789, 32, 448, 1, NULL, 'simulated', 121.37208347800797, 0, 29, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 521, 0, 16, 250, 0.8953662828357949, 110.72225228841853, 32, 512, 1, NULL, 'simulated', 122.13209309846386, 0, 29, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 539, 6, 11, 250, 0.5786819594436139, 71.72492772030455, 32, 352, 1, NULL, 'simulated', 123.49706762283692, 0, 30, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 556, 0, 17, 250, 0.9109552990276484, 118.66084643479007, 32, 544, 1, NULL, 'simulated', 124.07574958228054, 0, 30, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 575, 6, 12, 125, 0.759295164087348, 90.24960350238507, 32, 384, 1, NULL, 'simulated', 125.43337544710295, 0, 30, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 593, 0, 13, 125, 0.7574127412333382, 95.97740642383906, 32, 416, 1, NULL, 'simulated', 126.1926706111903, 0, 30, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 608, 6, 16, 125, 0.947544551138904, 117.5559937827893, 32, 512, 1, NULL, 'simulated', 127.46554651501793, 0, 31, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 630, 0, 14, 125, 0.8558978568695181, 105.22763701804615, 32, 448, 1, NULL, 'simulated', 128.41309106615682, 0, 31, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 646, 6, 11, 250, 0.6287065363831346, 81.0913998655069, 32, 352, 1, NULL, 'simulated', 129.73438219824558, 0, 31, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 663, 0, 16, 250, 0.8405263447864684, 110.2679947139186, 32, 512, 1, NULL, 'simulated', 130.36308873462872, 0, 31, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 681, 6, 10, 125, 0.5644078749122912, 68.53339581140426, 32, 320, 1, NULL, 'simulated', 131.67460532438844, 0, 32, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 697, 0, 18, 125, 1.10009204756102, 130.88628807058922, 32, 576, 1, NULL, 'simulated', 132.23901319930073, 0, 32, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 717, 6, 11, 250, 0.666706864891836, 80.21003438840125, 32, 352, 1, NULL, 'simulated', 133.79729415289316, 0, 32, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 1, 3, 734, 0, 16, 250, 0.9090770416205487, 115.0720102174746, 32, 512, 1, NULL, 'simulated', 134.464001017785, 0, 32, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 15, 0, 6, 250, 0.981381519417452, 140.35887129621864, 128, 768, 1, NULL, 'simulated', 2.34386066467964, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 21, 0, 5, 250, 0.7069318074129569, 99.5575635559481, 128, 640, 1, NULL, 'simulated', 3.325242184097092, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 8, 2, 5, 250, 0.7972840985051395, 119.26553540705044, 128, 640, 1, NULL, 'simulated', 1.5465765661745006, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 27, 2, 6, 125, 0.9610275421971366, 116.57976487064855, 128, 768, 1, NULL, 'simulated', 4.548925350334563, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 35, 0, 6, 125, 0.8245755298765003, 98.45180217847462, 128, 768, 1, NULL, 'simulated', 5.509952892531699, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 42, 2, 5, 250, 0.7655771946338081, 112.7528479659818, 128, 640, 1, NULL, 'simulated', 6.827328099383886, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 49, 0, 5, 250, 0.7724242108646298, 118.33951717887453, 128, 640, 1, NULL, 'simulated', 7.592905294017694, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 55, 2, 6, 250, 0.885765090698607, 131.51196678642873, 128, 768, 1, NULL, 'simulated', 8.836599939937756, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 63, 0, 4, 250, 0.6339964712463733, 92.70899256503344, 128, 512, 1, NULL, 'simulated', 9.722365030636363, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 68, 2, 6, 100, 1.0689152033855223, 98.90334890226609, 128, 768, 1, NULL, 'simulated', 10.87399661018528, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 76, 0, 4, 100, 0.6659550169512531, 63.97896108118539, 128, 512, 1, NULL, 'simulated', 11.942911813570802, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 101, 2, 6, 125, 1.0081409827251946, 131.9186048653023, 128, 768, 1, NULL, 'simulated', 16.39996712545354, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 109, 0, 5, 125, 0.8117808794873369, 96.3860139281328, 128, 640, 1, NULL, 'simulated', 17.408108108178734, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 81, 2, 4, 125, 0.7077667777437604, 86.65879144481414, 128, 512, 1, NULL, 'simulated', 13.141889771683804, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 87, 0, 6, 125, 0.9598111031996908, 117.2875236335442, 128, 768, 1, NULL, 'simulated', 13.849656549427564, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 115, 2, 4, 100, 0.7076854453727179, 67.35700240553842, 128, 512, 1, NULL, 'simulated', 18.678798740274736, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 121, 0, 5, 100, 0.8632033880746377, 83.26133069080424, 128, 640, 1, NULL, 'simulated', 19.386484185647454, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 127, 2, 6, 125, 0.9992483532722183, 126.6429106364094, 128, 768, 1, NULL, 'simulated', 20.800868088576546, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 135, 0, 6, 125, 1.020411818941401, 126.77843236818126, 128, 768, 1, NULL, 'simulated', 21.800116441848765, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 142, 2, 5, 250, 0.7968855867983038, 118.48706758104163, 128, 640, 1, NULL, 'simulated', 23.33622594813251, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 149, 0, 5, 250, 0.7334228754682321, 111.39383662790897, 128, 640, 1, NULL, 'simulated', 24.133111534930812, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 155, 2, 6, 125, 0.9648693964653852, 120.43323891650562, 128, 768, 1, NULL, 'simulated', 25.26657563396481, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 163, 0, 5, 125, 0.8436102294136525, 104.07983029293291, 128, 640, 1, NULL, 'simulated', 26.231445030430194, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 169, 2, 5, 100, 0.8361411057048826, 80.69816748135509, 128, 640, 1, NULL, 'simulated', 27.55531818532147, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 1, 176, 0, 5, 100, 0.9813927052895934, 96.15418002203205, 128, 640, 1, NULL, 'simulated', 28.391459291026354, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 0, 2, 6, 100, 0.9875841541247183, 97.90645736036004, 128, 768, 1, NULL, 'simulated', 33.07729411162471, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 8, 0, 5, 100, 1.0944398452938628, 108.12049326640226, 128, 640, 0, 'paused', 'simulated', 34.06487826574943, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 14, 2, 6, 125, 1.0332891290518447, 123.37799130292842, 128, 768, 1, NULL, 'simulated', 35.65344046836511, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 22, 0, 5, 125, 0.8821656613610642, 106.40752921965304, 128, 640, 1, NULL, 'simulated', 36.68672959741696, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 28, 2, 6, 250, 0.8933050090544228, 131.9779662391411, 128, 768, 1, NULL, 'simulated', 38.03183853772831, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 36, 0, 6, 250, 1.0509564026620524, 147.81279366278523, 128, 768, 1, NULL, 'simulated', 38.925143546782735, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 43, 2, 5, 100, 0.8856307338827136, 83.89405416381578, 128, 640, 1, NULL, 'simulated', 40.501363851672664, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 50, 0, 4, 100, 0.6699334180804968, 66.68953840062113, 128, 512, 1, NULL, 'simulated', 41.38699458555538, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 55, 2, 4, 100, 0.6178867502267664, 60.88843834414911, 128, 512, 1, NULL, 'simulated', 42.575408124884945, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 61, 0, 6, 100, 1.0672834940373477, 109.27586551574404, 128, 768, 1, NULL, 'simulated', 43.19329487511171, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 101, 0, 6, 125, 1.046324307655027, 122.7364997432951, 128, 768, 1, NULL, 'simulated', 50.05253052103326, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 68, 2, 6, 125, 0.9981751760488962, 116.80798407651127, 128, 768, 1, NULL, 'simulated', 44.74926729891482, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 76, 0, 5, 125, 0.7121409417542495, 85.25454336775147, 128, 640, 1, NULL, 'simulated', 45.74744247496372, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 82, 2, 5, 100, 0.8279170128818265, 81.61579317666929, 128, 640, 1, NULL, 'simulated', 47.05001449070407, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 89, 0, 5, 100, 0.883208627502114, 86.2579606614554, 128, 640, 1, NULL, 'simulated', 47.8779315035859, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 95, 2, 4, 125, 0.7580734884947944, 90.414222743545, 128, 512, 1, NULL, 'simulated', 49.29445703253847, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 123, 2, 6, 100, 1.0147208030298955, 96.12149324485199, 128, 768, 1, NULL, 'simulated', 54.06029972842506, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 131, 0, 4, 100, 0.7061885305594018, 67.89530488355376, 128, 512, 1, NULL, 'simulated', 55.07502053145495, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 136, 2, 5, 250, 0.6404033933657018, 91.98336364222996, 128, 640, 1, NULL, 'simulated', 56.25430557628236, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 143, 0, 5, 250, 0.6654290684120028, 92.53491322019545, 128, 640, 1, NULL, 'simulated', 56.894708969648065, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 149, 3, 5, 100, 1.0082889097775833, 97.91841271675548, 128, 640, 1, NULL, 'simulated', 58.25208787613722, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 157, 0, 8, 100, 1.395057829594812, 131.64041608609932, 128, 1024, 1, NULL, 'simulated', 59.2603767859148, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 166, 2, 5, 250, 0.7022728122602331, 101.4046822597702, 128, 640, 1, NULL, 'simulated', 61.06587438011255, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 2, 173, 0, 5, 250, 0.8196524040199122, 126.73906962199817, 128, 640, 1, NULL, 'simulated', 61.76814719237278, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 0, 2, 5, 250, 0.7209483103146397, 107.32376275188835, 128, 640, 1, NULL, 'simulated', 66.0308034608027, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 13, 0, 6, 250, 0.9527043308825398, 140.59663683244526, 128, 768, 1, NULL, 'simulated', 67.73240934347554, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 7, 0, 6, 250, 0.9806575723581972, 143.39113722746788, 128, 768, 1, NULL, 'simulated', 66.75175177111734, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 20, 2, 6, 100, 0.9570042395244229, 95.26371034636759, 128, 768, 1, NULL, 'simulated', 69.1360473885138, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 28, 0, 4, 100, 0.6657316367790571, 62.162531827420025, 128, 512, 1, NULL, 'simulated', 70.09305162803822, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 32, 0, 4, 100, 0.6697765972848089, 66.59514356464751, 128, 512, 1, NULL, 'simulated', 70.75878326481728, 0, 14, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 37, 2, 4, 125, 0.6399947282652931, 73.78608117256408, 128, 512, 1, NULL, 'simulated', 71.93153889254252, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 43, 0, 6, 125, 0.9472752434244569, 117.4292632040615, 128, 768, 1, NULL, 'simulated', 72.57153362080781, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 50, 2, 6, 100, 1.047787963176134, 98.84877575302016, 128, 768, 1, NULL, 'simulated', 74.07694914300123, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 58, 0, 4, 100, 0.713061194085526, 67.08903072201792, 128, 512, 1, NULL, 'simulated', 75.12473710617736, 0, 15, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 63, 2, 6, 250, 0.9663147305034983, 142.76176262599438, 128, 768, 1, NULL, 'simulated', 76.3008672195062, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 71, 0, 4, 250, 0.6262391030794134, 94.95633796927905, 128, 512, 1, NULL, 'simulated', 77.2671819500097, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 76, 2, 6, 100, 1.136591008663018, 112.10510800170778, 128, 768, 1, NULL, 'simulated', 78.51433511212691, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 84, 0, 4, 100, 0.7302846052108976, 70.82743529844993, 128, 512, 1, NULL, 'simulated', 79.65092612078993, 0, 16, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 104, 2, 5, 100, 0.9267214446956302, 87.90323050320512, 128, 640, 1, NULL, 'simulated', 83.18896475460808, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 111, 0, 6, 100, 1.1738937474154483, 111.78253758329447, 128, 768, 1, NULL, 'simulated', 84.11568619930371, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 89, 2, 6, 250, 0.9933303325986174, 147.1577382421783, 128, 768, 1, NULL, 'simulated', 80.82059828486184, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 97, 0, 6, 250, 0.8416510000829476, 128.66470822870724, 128, 768, 1, NULL, 'simulated', 81.81392861746046, 0, 17, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 118, 2, 4, 125, 0.5439731542140294, 68.36335130055522, 128, 512, 1, NULL, 'simulated', 85.74954007989834, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 124, 0, 6, 125, 0.9418914836149241, 116.37865376078116, 128, 768, 1, NULL, 'simulated', 86.29351323411237, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 131, 2, 5, 250, 0.751306831384511, 111.61317909592617, 128, 640, 1, NULL, 'simulated', 87.74573240658934, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 138, 0, 6, 250, 0.9322476706854559, 144.07570438959738, 128, 768, 1, NULL, 'simulated', 88.49703923797385, 0, 18, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 145, 2, 5, 100, 0.9763234837041921, 95.7158022243766, 128, 640, 1, NULL, 'simulated', 89.9175898953938, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 152, 0, 4, 100, 0.6852394776103807, 64.6552600477753, 128, 512, 1, NULL, 'simulated', 90.893913379098, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 157, 2, 6, 125, 0.988614190705988, 117.93301956787582, 128, 768, 1, NULL, 'simulated', 92.09226227396137, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 2, 3, 165, 0, 4, 125, 0.7095645204762775, 88.4463386209336, 128, 512, 1, NULL, 'simulated', 93.08087646466736, 0, 19, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 13, 0, 3, 250, 0.9168796556337462, 143.70073508978726, 256, 768, 1, NULL, 'simulated', 3.4935544020464677, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 16, 0, 4, 250, 1.0604111616730538, 162.7052767445315, 256, 1024, 1, NULL, 'simulated', 4.410434057680214, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 8, 2, 3, 250, 0.8119223009899788, 123.62132046043456, 256, 768, 1, NULL, 'simulated', 2.681632101056489, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 21, 2, 4, 250, 1.1950701118272908, 186.30680193305227, 256, 1024, 1, NULL, 'simulated', 6.365833425359558, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 27, 0, 4, 250, 1.1676685998801055, 175.48164105476758, 256, 1024, 1, NULL, 'simulated', 7.5609035371868485, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 32, 2, 2, 125, 0.6507063399704247, 81.35289850308004, 256, 512, 1, NULL, 'simulated', 9.5465479677569, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 36, 0, 3, 125, 0.9717111965110838, 117.26974245927681, 256, 768, 1, NULL, 'simulated', 10.197254307727327, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 40, 2, 3, 100, 0.8925277515617172, 88.175511590822, 256, 768, 1, NULL, 'simulated', 11.974970809006603, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 45, 0, 3, 100, 1.0128933906140087, 97.96002414506506, 256, 768, 1, NULL, 'simulated', 12.867498560568322, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 49, 2, 3, 250, 0.8914640558035316, 140.84176476255743, 256, 768, 1, NULL, 'simulated', 14.828747991151616, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 54, 0, 3, 250, 0.9527358773779255, 146.86498387889696, 256, 768, 1, NULL, 'simulated', 15.720212046955147, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 64, 2, 3, 250, 0.8347013403228338, 126.85298897540815, 256, 768, 1, NULL, 'simulated', 19.521103709749514, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 69, 0, 2, 250, 0.5364929746277056, 78.34817611592189, 256, 512, 1, NULL, 'simulated', 20.355805050072348, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 72, 2, 3, 125, 0.9189954230743247, 113.70792548966301, 256, 768, 1, NULL, 'simulated', 21.728078368787582, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 77, 0, 3, 125, 1.0639982996988238, 131.58134535972113, 256, 768, 1, NULL, 'simulated', 22.647073791861906, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 81, 2, 3, 100, 0.9192585412516578, 85.85620168408195, 256, 768, 1, NULL, 'simulated', 24.502166698861856, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 1, 86, 0, 3, 100, 1.126162154258168, 114.11568788374689, 256, 768, 1, NULL, 'simulated', 25.421425240113514, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 0, 2, 4, 250, 1.172944111817415, 180.7189879112957, 256, 1024, 1, NULL, 'simulated', 30.2010308758936, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 10, 2, 3, 150, 0.83919379900032, 124.22735358307182, 256, 768, 1, NULL, 'simulated', 33.11868360916045, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 15, 0, 3, 150, 0.868284674004201, 127.55792412792471, 256, 768, 1, NULL, 'simulated', 33.95787740816077, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 6, 0, 3, 250, 0.8747344600616458, 130.23165929213064, 256, 768, 1, NULL, 'simulated', 31.373974987711016, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 19, 2, 3, 100, 0.8551568575544408, 85.73850056239371, 256, 768, 1, NULL, 'simulated', 35.91186666347989, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 24, 0, 3, 100, 1.0787485437581594, 103.78164281494355, 256, 768, 1, NULL, 'simulated', 36.76702352103433, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 28, 2, 4, 150, 1.0768763967450496, 155.88839516005555, 256, 1024, 1, NULL, 'simulated', 38.76998416180249, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 34, 0, 4, 150, 1.2501236579475759, 184.71215507162105, 256, 1024, 1, NULL, 'simulated', 39.84686055854754, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 39, 2, 3, 100, 0.9346644858662287, 91.66118512712819, 256, 768, 1, NULL, 'simulated', 42.16167419569123, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 44, 0, 3, 100, 0.8657345410812809, 80.63502501578114, 256, 768, 1, NULL, 'simulated', 43.09633868155746, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 48, 2, 3, 125, 1.0046441614429398, 121.41550623945295, 256, 768, 1, NULL, 'simulated', 44.77884657188704, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 53, 0, 3, 125, 0.8627643798041902, 110.80429649578855, 256, 768, 1, NULL, 'simulated', 45.78349073332998, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 57, 2, 3, 250, 0.8419479534276064, 127.5212312873291, 256, 768, 1, NULL, 'simulated', 47.588294053228154, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 62, 0, 4, 250, 1.2285766471587323, 198.9462658599523, 256, 1024, 1, NULL, 'simulated', 48.43024200665576, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 67, 2, 2, 100, 0.6325229878604617, 57.91329266044795, 256, 512, 1, NULL, 'simulated', 50.58874247375547, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 2, 71, 0, 4, 100, 1.4194839033940525, 145.85186314200473, 256, 1024, 1, NULL, 'simulated', 51.22126546161593, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 3, 19, 2, 3, 250, 0.8109307854403482, 116.12739104442062, 256, 768, 1, NULL, 'simulated', 67.61411860283289, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 3, 24, 0, 4, 250, 1.1490548044065036, 169.2221358158531, 256, 1024, 1, NULL, 'simulated', 68.42504938827324, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 3, 29, 2, 4, 100, 1.4460046406734648, 134.08220396463912, 256, 1024, 1, NULL, 'simulated', 70.48687134334845, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 3, 35, 0, 2, 100, 0.5677110208079199, 53.47346709143858, 256, 512, 1, NULL, 'simulated', 71.93287598402192, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 0, 2, 3, 250, 0.7410984147941662, 113.24178911048875, 256, 768, 1, NULL, 'simulated', 93.90324587437341, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 5, 0, 3, 250, 0.9154131669154708, 142.88411343670668, 256, 768, 1, NULL, 'simulated', 94.64434428916758, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 13, 0, 4, 100, 1.2950348175166937, 127.27291340450392, 256, 1024, 1, NULL, 'simulated', 97.23080182920361, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 18, 2, 4, 100, 1.3158699036421098, 126.04754031167431, 256, 1024, 1, NULL, 'simulated', 99.66691520091865, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 24, 0, 4, 100, 1.3401055126633992, 130.81390869451388, 256, 1024, 1, NULL, 'simulated', 100.98278510456076, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 29, 2, 4, 150, 1.1354330030398927, 163.5906315239372, 256, 1024, 1, NULL, 'simulated', 103.15112165215312, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 35, 0, 3, 150, 0.8730873298239032, 133.9524894270562, 256, 768, 1, NULL, 'simulated', 104.28655465519302, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 9, 2, 2, 100, 0.7147982645197004, 69.2475014200736, 256, 512, 1, NULL, 'simulated', 96.51600356468391, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 39, 2, 4, 100, 1.287858080929638, 125.55961442253465, 256, 1024, 1, NULL, 'simulated', 106.16015560842303, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 45, 0, 3, 100, 0.9555559225567976, 90.82146974882562, 256, 768, 1, NULL, 'simulated', 107.44801368935266, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 49, 2, 3, 250, 0.9647778653248764, 144.46245293114407, 256, 768, 1, NULL, 'simulated', 109.20030599327808, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 3, 4, 54, 0, 2, 250, 0.7194745621616079, 109.02991581784408, 256, 512, 1, NULL, 'simulated', 110.16508385860296, 0, 13, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 13, 0, 4, 300, 1.159955718516127, 163.68332485948952, 64, 256, 1, NULL, 'simulated', 3.494166667904625, 0, 1, 120, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 17, 0, 3, 300, 0.7619431001108268, 111.89059322546927, 64, 192, 1, NULL, 'simulated', 4.6541223864207515, 0, 1, 90, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 8, 2, 3, 300, 0.8389243360963854, 121.98191969695671, 64, 192, 1, NULL, 'simulated', 2.6552423318082394, 0, 1, 90, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 22, 2, 3, 300, 0.29147541277277433, 47.76508484230874, 64, 192, 1, NULL, 'simulated', 5.972077454629137, 0, 1, 90, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 30, 4, 13, 300, 0.9595400264728795, 172.375614746358, 64, 832, 1, NULL, 'simulated', 6.8799204681652215, 0, 2, 390, 64, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 47, 0, 10, 300, 0.7449207018190318, 126.67694886192203, 64, 640, 1, NULL, 'simulated', 7.839460494638101, 0, 2, 300, 64, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 59, 4, 10, 300, 1.0219279105983645, 183.5037873502381, 64, 640, 1, NULL, 'simulated', 9.160626978567944, 0, 2, 300, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 1, 73, 0, 10, 300, 1.0725583081580918, 186.44147486061433, 64, 640, 1, NULL, 'simulated', 10.182554889166308, 0, 2, 300, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 2, 0, 5, 10, 300, 0.7985679889354813, 144.10034565670912, 64, 640, 1, NULL, 'simulated', 13.067914162657098, 0, 3, 300, 64, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 2, 15, 0, 11, 300, 0.9312414837233529, 168.30919352656974, 64, 704, 1, NULL, 'simulated', 13.86648215159258, 0, 3, 330, 64, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 4, 2, 29, 5, 11, 300, 0.8869637838184747, 155.02763590371478, 64, 704, 1, NULL, 'simulated', 15.380549978596425, 0, 3, 330, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 1, 18, 0, 13, 300, 1.0470177400883998, 188.22688103712693, 64, 832, 1, NULL, 'simulated', 1.698482462224086, 0, 1, 390, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 1, 3, 5, 10, 300, 0.7642627468351209, 134.59432454504767, 64, 640, 1, NULL, 'simulated', 0.9342197153889652, 0, 1, 300, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 1, 33, 5, 11, 150, 0.9582899778114835, 141.54351699139795, 64, 704, 1, NULL, 'simulated', 3.3287330529089894, 0, 1, 330, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 1, 49, 0, 9, 150, 0.7927112515018564, 114.0657687960313, 64, 576, 1, NULL, 'simulated', 4.287023030720473, 0, 1, 270, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 2, 0, 4, 8, 300, 0.5937202831169852, 108.27639182025678, 64, 512, 1, NULL, 'simulated', 8.519760461003258, 0, 2, 240, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 2, 12, 0, 11, 300, 0.87977155602408, 158.44166699947846, 64, 704, 1, NULL, 'simulated', 9.113480744120244, 0, 2, 330, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 2, 25, 4, 7, 175, 0.5538146546191456, 97.09752645072763, 64, 448, 1, NULL, 'simulated', 10.446352466270206, 0, 2, 210, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 5, 2, 36, 0, 10, 175, 0.8351474150495779, 143.3768720752414, 64, 640, 1, NULL, 'simulated', 11.000167120889351, 0, 2, 300, 64, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 2, 0, 2, 300, 0.9743909649859581, 134.32146411874842, 128, 256, 1, NULL, 'simulated', 1.0038843476997705, 0, 1, 60, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 4, 0, 2, 300, 0.8946440959030659, 128.09122303678822, 128, 256, 1, NULL, 'simulated', 1.9782753126857286, 0, 1, 60, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 6, 0, 2, 300, 1.2310865997930192, 171.75141499642694, 128, 256, 1, NULL, 'simulated', 2.872919408588795, 0, 1, 60, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 11, 0, 2, 300, 1.0696424867630663, 152.3932032302763, 128, 256, 1, NULL, 'simulated', 5.723661458230527, 0, 2, 60, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 9, 0, 2, 300, 1.0321348217597643, 149.2585885579333, 128, 256, 1, NULL, 'simulated', 4.691526636470763, 0, 2, 60, 8, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 15, 1, 2, 300, 0.48650407998269163, 80.2448696316103, 128, 256, 1, NULL, 'simulated', 7.688702569463169, 0, 2, 60, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 18, 0, 3, 300, 0.5417279018423322, 88.99393002875422, 128, 384, 1, NULL, 'simulated', 8.175206649445862, 0, 2, 90, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 22, 2, 4, 300, 0.798583279964431, 128.8624716552381, 128, 512, 1, NULL, 'simulated', 9.314659734770704, 0, 3, 120, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 28, 0, 3, 300, 0.5853702259774742, 93.31387703497921, 128, 384, 1, NULL, 'simulated', 10.113243014735135, 0, 3, 90, 32, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 33, 2, 6, 300, 0.7435528331715364, 150.12851990179774, 128, 768, 1, NULL, 'simulated', 11.327371769118994, 0, 3, 180, 128, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 1, 41, 0, 6, 300, 0.7096712081580492, 136.57882151692138, 128, 768, 1, NULL, 'simulated', 12.07092460229053, 0, 3, 180, 128, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 2, 1, 3, 8, 300, 1.1604625327244253, 218.85763652283595, 128, 1024, 1, NULL, 'simulated', 13.631649319673553, 0, 4, 240, 128, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 2, 12, 0, 7, 300, 0.9441811534803293, 174.68268124637189, 128, 896, 1, NULL, 'simulated', 14.792111852397978, 0, 4, 210, 128, '{"kernel":"tiled"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 2, 21, 3, 6, 300, 0.7420105775379113, 136.23723400902463, 128, 768, 1, NULL, 'simulated', 16.42328206906824, 0, 4, 180, 128, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 6, 2, 30, 0, 4, 300, 0.5015503407568112, 96.87858256433992, 128, 512, 1, NULL, 'simulated', 17.16529264660615, 0, 4, 120, 128, '{"kernel":"direct"}');
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 19, 0, 9, 250, 0.8287010541047302, 109.97703023666597, 64, 576, 1, NULL, 'simulated', 1.6117508091091648, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 28, 0, 10, 250, 0.875343002063703, 126.64988569063365, 64, 640, 1, NULL, 'simulated', 2.440451863213895, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 8, 4, 7, 250, 0.5825040895924394, 82.10178920527733, 64, 448, 1, NULL, 'simulated', 1.0292467195167254, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 40, 4, 7, 125, 0.6252045352087592, 74.81449597375445, 64, 448, 1, NULL, 'simulated', 3.832242940278125, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 51, 0, 10, 125, 0.9171054713348843, 105.02251004026778, 64, 640, 1, NULL, 'simulated', 4.457447475486885, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 63, 4, 7, 250, 0.5929342977842555, 78.03510912387628, 64, 448, 1, NULL, 'simulated', 5.916325428091927, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 74, 0, 11, 250, 1.0399937141016578, 135.35123851050844, 64, 704, 1, NULL, 'simulated', 6.509259725876182, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 87, 4, 8, 100, 0.7146148161761214, 72.84445186983112, 64, 512, 1, NULL, 'simulated', 8.096732294000233, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 99, 0, 9, 100, 0.8625920051260572, 83.41117476200225, 64, 576, 1, NULL, 'simulated', 8.811347110176355, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 110, 4, 10, 250, 0.8681043789798117, 124.50096595275795, 64, 640, 1, NULL, 'simulated', 10.232872236143784, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 124, 0, 12, 250, 1.1199552536322184, 152.37766331176772, 64, 768, 1, NULL, 'simulated', 11.100976615123596, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 138, 4, 11, 100, 1.086404496320629, 101.81607684972846, 64, 704, 1, NULL, 'simulated', 12.830593270984298, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 153, 0, 12, 100, 1.385533404252195, 127.12737681198587, 64, 768, 1, NULL, 'simulated', 13.916997767304927, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 166, 4, 8, 250, 0.7426613085111597, 102.31108466655678, 64, 512, 1, NULL, 'simulated', 15.799330886759511, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 178, 0, 6, 250, 0.49335065213202256, 66.94978277472501, 64, 384, 1, NULL, 'simulated', 16.541992195270673, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 186, 4, 10, 125, 0.9436634315280941, 112.52757374992143, 64, 640, 1, NULL, 'simulated', 17.55726085606234, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 200, 0, 7, 125, 0.6225476531769978, 73.84189695856548, 64, 448, 1, NULL, 'simulated', 18.500924287590433, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 209, 4, 9, 100, 0.8641163285764968, 80.50985960704429, 64, 576, 1, NULL, 'simulated', 19.649429934617622, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 222, 0, 9, 100, 0.9365107922228653, 84.8579667555905, 64, 576, 1, NULL, 'simulated', 20.51354626319412, 0, 5, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 232, 4, 10, 125, 0.9385887136003781, 110.7643397359343, 64, 640, 1, NULL, 'simulated', 21.937869884330674, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 246, 0, 10, 125, 0.8812707112220757, 106.36412554498565, 64, 640, 1, NULL, 'simulated', 22.87645859793105, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 258, 4, 8, 100, 0.8370683430937298, 86.27690114146253, 64, 512, 1, NULL, 'simulated', 24.3372325629108, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 270, 0, 11, 100, 1.1282018169994004, 113.99487131182696, 64, 704, 1, NULL, 'simulated', 25.17430090600453, 0, 6, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 282, 4, 11, 250, 0.9562855238557333, 130.55305794413653, 64, 704, 1, NULL, 'simulated', 26.789493509211752, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 297, 0, 9, 250, 0.7832284003808674, 107.87086142844328, 64, 576, 1, NULL, 'simulated', 27.745779033067485, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 308, 4, 8, 125, 0.7362328445331627, 87.80816809192947, 64, 512, 1, NULL, 'simulated', 29.080424711912944, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 320, 0, 6, 125, 0.5883919110605405, 70.72335736575042, 64, 384, 1, NULL, 'simulated', 29.816657556446106, 0, 7, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 328, 4, 12, 125, 1.1569520688955066, 140.8672903238603, 64, 768, 1, NULL, 'simulated', 30.961681519034922, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 344, 0, 11, 125, 1.0881791839045434, 133.66429258026574, 64, 704, 1, NULL, 'simulated', 32.118633587930425, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 357, 4, 11, 250, 0.9796899064996865, 133.63601895550028, 64, 704, 1, NULL, 'simulated', 33.73489264985737, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 1, 372, 0, 8, 250, 0.6584362467310143, 92.49695153013454, 64, 512, 1, NULL, 'simulated', 34.71458255635706, 0, 8, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 0, 4, 6, 250, 0.5160677489595145, 73.94182688202454, 64, 384, 1, NULL, 'simulated', 37.514689284291286, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 10, 0, 11, 250, 1.132390395398609, 156.73096603464364, 64, 704, 1, NULL, 'simulated', 38.0307570332508, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 22, 4, 10, 125, 0.9359482871699285, 113.08796252253251, 64, 640, 1, NULL, 'simulated', 39.62242248146198, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 280, 4, 7, 125, 0.6976602506406806, 82.46930801209783, 64, 448, 1, NULL, 'simulated', 63.79513250185026, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 291, 0, 9, 125, 0.80105458207683, 98.08879171138142, 64, 576, 1, NULL, 'simulated', 64.49279275249094, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 302, 4, 8, 250, 0.6651002379942241, 94.0108822502907, 64, 512, 1, NULL, 'simulated', 65.8736926740505, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 314, 0, 7, 250, 0.6468711415187016, 84.412683670972, 64, 448, 1, NULL, 'simulated', 66.53879291204473, 0, 10, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 323, 4, 11, 125, 0.9278804448890554, 113.66819051582024, 64, 704, 1, NULL, 'simulated', 67.75403797421711, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 338, 0, 7, 125, 0.588988550398895, 70.19230835290546, 64, 448, 1, NULL, 'simulated', 68.68191841910617, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 347, 4, 10, 250, 0.9428932124113913, 129.833384419504, 64, 640, 1, NULL, 'simulated', 69.8079699601098, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 36, 0, 11, 125, 0.9574865929636829, 118.01478036083608, 64, 704, 1, NULL, 'simulated', 40.55837076863191, 0, 9, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 2, 361, 0, 11, 250, 1.0314139918320109, 147.15656392198798, 64, 704, 1, NULL, 'simulated', 70.75086317252119, 0, 11, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 3, 119, 4, 8, 125, 0.7218449071376938, 89.39760222128643, 64, 512, 1, NULL, 'simulated', 85.76384578164105, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 3, 131, 0, 9, 125, 0.8467516809836155, 102.35331617091288, 64, 576, 1, NULL, 'simulated', 86.48569068877875, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 3, 142, 4, 8, 250, 0.7601271894583164, 108.12639036587825, 64, 512, 1, NULL, 'simulated', 87.93494704546045, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 8, 3, 154, 0, 11, 250, 1.0711941475255173, 145.7614005242267, 64, 704, 1, NULL, 'simulated', 88.69507423491876, 0, 12, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 15, 0, 6, 100, 1.0848131562329533, 101.00187341894645, 128, 768, 1, NULL, 'simulated', 2.6732089989287755, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 8, 2, 5, 100, 0.9650271625616358, 92.17309222180555, 128, 640, 1, NULL, 'simulated', 1.7081818363671397, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 22, 2, 6, 250, 0.9406124238987834, 135.4178144659396, 128, 768, 1, NULL, 'simulated', 4.238264832533091, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 30, 0, 6, 250, 0.8920424013558126, 136.54248513162133, 128, 768, 1, NULL, 'simulated', 5.178877256431875, 0, 1, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 37, 2, 4, 125, 0.672283810281626, 81.99199734052729, 128, 512, 1, NULL, 'simulated', 6.498382835833484, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 43, 0, 5, 125, 0.7244863730140096, 84.31046755196792, 128, 640, 1, NULL, 'simulated', 7.17066664611511, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 49, 2, 5, 250, 0.8118319777910283, 128.4120244420501, 128, 640, 1, NULL, 'simulated', 8.369571311737285, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 56, 0, 4, 250, 0.5984957164399844, 90.64376477970609, 128, 512, 1, NULL, 'simulated', 9.181403289528314, 0, 2, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 111, 2, 6, 125, 0.9463306566125205, 114.87462902682864, 128, 768, 1, NULL, 'simulated', 18.08029128315116, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 119, 0, 5, 125, 0.6503944677094573, 78.38828176037714, 128, 640, 1, NULL, 'simulated', 19.02662193976368, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 125, 3, 6, 150, 0.8948299006809393, 125.30044190745957, 128, 768, 1, NULL, 'simulated', 20.280201955314702, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 134, 0, 7, 150, 1.084415344772566, 158.43020437380028, 128, 896, 1, NULL, 'simulated', 21.17503185599564, 0, 3, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 142, 3, 7, 125, 1.2172902156280827, 158.72041854694726, 128, 896, 1, NULL, 'simulated', 22.96516001636687, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 152, 0, 7, 125, 1.2340731943031749, 148.43578168234808, 128, 896, 1, NULL, 'simulated', 24.182450231994952, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 160, 2, 4, 250, 0.53455683561047, 83.25113714296867, 128, 512, 1, NULL, 'simulated', 25.832617475396365, 0, 4, NULL, NULL, NULL);
INSERT INTO leanburn.windows VALUES ('job', 10, 1, 166, 0, 5, 250, 0.7488910489331211, 108.06360645441237, 128, 640, 1, NULL, 'simulated', 26.367174311006835, 0, 4, NULL, NULL, NULL);
ALTER TABLE ONLY leanburn.epochs
    ADD CONSTRAINT epochs_pkey PRIMARY KEY (job, run, epoch);
ALTER TABLE ONLY leanburn.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leanburn.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leanburn.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (job, run, number);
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
CREATE INDEX runs_by_recurrence ON leanburn.runs USING btree (job, recurrence);
CREATE INDEX runs_in_progress ON leanburn.runs USING btree (job, run) WHERE (outcome IS NULL);
CREATE INDEX windows_by_profile ON leanburn.windows USING btree (job, batch_size, generation, run);
