//! A PostgreSQL server of the test's own, on loopback, with a password and a certificate.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

pub const PASSWORD: &str = "s3cr3t";
/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    dir: tempfile::TempDir,
    programs: PathBuf,
    port: u16,
}

pub fn is_root() -> bool {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

impl Postgres {
    pub fn start() -> Postgres {
        let debian = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|version| version.path().join("bin"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let programs = debian
            .chain(std::env::split_paths(&path))
            .find(|folder| folder.join("initdb").exists())
            .expect("PostgreSQL is not installed");
        let server = Postgres {
            dir: tempfile::tempdir_in("/tmp").unwrap(),
            programs,
            port: super::free_port(),
        };
        if is_root() {
            chown(&server.dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        server.shell(&format!(
            "echo {PASSWORD} > password && initdb --no-sync -U me -A scram-sha-256 --pwfile password data
             openssl req -x509 {key} -subj /CN=root -keyout root.key -out root.crt
             openssl req -x509 {key} -subj /CN=other -keyout other.key -out other.crt
             openssl req -x509 {key} -subj /CN=server -CA root.crt -CAkey root.key -keyout data/server.key -out data/server.crt \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("postgresql://me:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// The same as `url`, as libpq's variables.
    pub fn variables(&self) -> [(&str, String); 5] {
        let port = self.port.to_string();
        [
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port),
            ("PGUSER", "me"),
            ("PGPASSWORD", PASSWORD),
            ("PGDATABASE", "postgres"),
        ]
        .map(|(name, value)| (name, value.to_owned()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn resume(&self) {
        self.shell(&format!(
            "pg_ctl -D data -l log -w start -o '-p {} -h 127.0.0.1 -k \"\" -c ssl=on -F'",
            self.port
        ));
    }

    /// With no checkpoint, as at a crash.
    pub fn stop(&self) {
        self.shell("pg_ctl -D data -m immediate -w stop");
    }

    pub fn client(&self) -> postgres::Client {
        let mut client = postgres::Client::connect(&self.url(), postgres::NoTls).unwrap();
        client.batch_execute("SET search_path = leanburn").unwrap();
        client
    }

    pub fn count(&self, rows: &str) -> i64 {
        self.client().query_one(&format!("SELECT count(*) FROM {rows}"), &[]).unwrap().get(0)
    }

    pub fn shell(&self, script: &str) {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.dir)
            .env("PATH", format!("{}:/usr/bin:/bin", self.programs.display()));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let ended = command.env("LC_ALL", "C").output().unwrap();
        assert!(ended.status.success(), "{script}: {}", String::from_utf8_lossy(&ended.stderr));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.shell("pg_ctl -D data -m immediate -w stop || true");
    }
}
