//! One suite for both stores, in real processes, and what only a server can get wrong.

#[path = "../common/mod.rs"]
mod common;
mod formats;
mod server;
mod suite;

macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                crate::suite::$test(&crate::common::site::Site::new());
            })+
        }

        mod postgresql {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $test() {
                let server = crate::common::postgres::Postgres::start();
                crate::suite::$test(&crate::common::site::Site::on(&server.url()));
            })+
        }
    };
}

on_each_store!(
    what_is_stored_is_read_back_and_learnt_from,
    a_rust_program_is_resumed_after_a_kill,
    sixteen_processes_lose_double_and_tear_nothing,
    a_hundred_kills_lose_no_finished_epoch,
    names_stay_text,
    a_suspended_job_blocks_no_other,
);
