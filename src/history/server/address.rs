//! Reads the URL of a PostgreSQL history. No message here repeats any of it but the host, the port
//! and the database, since a mistyped URL can have its password anywhere.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use postgres::Config;
use postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::libpq::{self, variable};
use super::tls;
use crate::types::error::{Error, Result};
use crate::types::store::SCHEMES;

#[derive(Clone)]
pub struct Address {
    pub name: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str, origin: &str) -> Result<Address> {
        let malformed = || {
            Error::input(format!(
                "{origin} is not a PostgreSQL URL. Write it as \
                 postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=verify-full, with any of @ \
                 / ? & % in the password percent-encoded, or give the password in PGPASSWORD. Not \
                 all of libpq's options are supported: see docs/clusters.md."
            ))
        };
        let rest =
            SCHEMES.iter().find_map(|scheme| url.strip_prefix(scheme)).ok_or_else(malformed)?;
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '?'])) {
            return Err(malformed());
        }
        // The client library knows neither the modes that verify nor where the roots are.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // To libpq a plus is no space.
        let query = query.replace('+', "%2B");
        let mut options: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        libpq::refuse_unsupported(&mut options)?;
        for (option, value) in
            libpq::OPTIONS.iter().filter_map(|&(option, name)| Some((option, variable(name)?)))
        {
            options.entry(option.into()).or_insert(value.into());
        }
        if let Some(kind) = options.get_mut("target_session_attrs") {
            *kind = libpq::session_kind(kind).to_owned().into();
        }
        let (mode, roots) = (options.remove("sslmode"), options.remove("sslrootcert"));
        let mode = mode.as_deref().unwrap_or("prefer");
        let must_encrypt = mode == "require" || mode.starts_with("verify");
        let roots = roots
            .map(String::from)
            .or_else(|| libpq::default_roots().filter(|_| must_encrypt))
            .filter(|_| mode != "disable");
        let base = with_port(base, variable("PGPORT").filter(|_| !options.contains_key("port")));
        let others = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let mut config: Config = format!("{base}?{}", others.replace('+', "%20"))
            .parse()
            .map_err(|error| libpq::bad_value(&error).unwrap_or_else(malformed))?;
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" if roots.is_none() => SslMode::Prefer,
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                return Err(Error::input(format!(
                    "{origin} or PGSSLMODE has an unknown sslmode. Use disable, prefer, require or \
                     verify-full."
                )));
            }
        });
        fill_in(&mut config)?;
        // As in libpq, a local socket is never encrypted.
        if config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)))
            && config.get_hostaddrs().is_empty()
        {
            config.ssl_mode(SslMode::Disable);
        }
        config.application_name("leanburn").keepalives_idle(Duration::from_secs(60));
        let patience = config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(10));
        config.tcp_user_timeout(Duration::from_secs(60)).connect_timeout(patience);

        let host = match config.get_hosts().first().ok_or_else(malformed)? {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let port = config.get_ports().first().copied().unwrap_or(5432);
        let user =
            config.get_user().map(String::from).or_else(|| variable("USER")).unwrap_or_default();
        let known_as = if host.starts_with('/') { "localhost" } else { &host };
        let stored = libpq::stored_password([
            known_as,
            &port.to_string(),
            config.get_dbname().unwrap_or(&user),
            &user,
        ]);
        if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD").or(stored)) {
            config.password(password);
        }
        let name =
            format!("postgresql://{host}:{port}/{}", config.get_dbname().unwrap_or_default());
        let roots_file = roots.as_deref().filter(|roots| *roots != "system");
        let verifies = mode.starts_with("verify") || roots.is_some();
        verifies.then(libpq::refuse_revocations).transpose()?;
        let tls = tls::connector(
            verifies,
            roots_file.map(Path::new),
            mode != "verify-ca" || roots_file.is_none(),
        )?;
        Ok(Address { name, config, tls })
    }
}

/// The client library gives 5432 to each host in the URL that has no port.
fn with_port(base: &str, port: Option<String>) -> String {
    let start = base.rfind('@').map_or_else(|| base.find("//").map_or(0, |at| at + 2), |at| at + 1);
    let end = base[start..].find('/').map_or(base.len(), |at| start + at);
    let complete = |host: &str| match &port {
        Some(port) if !host.is_empty() && (host.ends_with(']') || !host.contains(':')) => {
            format!("{host}:{port}")
        }
        _ => host.to_owned(),
    };
    [
        &base[..start],
        &Vec::from_iter(base[start..end].split(',').map(complete)).join(","),
        &base[end..],
    ]
    .concat()
}

fn fill_in(config: &mut Config) -> Result<()> {
    if config.get_hosts().is_empty() {
        let hosts =
            variable("PGHOST").or_else(|| Some(config.get_hostaddrs().first()?.to_string()));
        hosts.unwrap_or_else(libpq::default_host).split(',').for_each(|host| _ = config.host(host));
    }
    if let Some(port) = variable("PGPORT").filter(|_| config.get_ports().is_empty()) {
        config.port(
            port.parse().map_err(|_| Error::input("PGPORT is no port. Give it one number."))?,
        );
    }
    if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
        config.user(&user);
    }
    if let (None, Some(database)) = (config.get_dbname(), variable("PGDATABASE")) {
        config.dbname(&database);
    }
    Ok(())
}

/// Whether one argument of a command has a PostgreSQL password in it.
pub fn shows_a_password(text: &str) -> bool {
    let has_login = |rest: &str| {
        let url = rest.split_whitespace().next().unwrap_or("");
        url.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
    };
    let names_a_server =
        SCHEMES.iter().chain(&["host=", "dbname="]).any(|sign| text.contains(sign));
    text.contains("PGPASSWORD=")
        || (names_a_server && text.contains("password="))
        || SCHEMES.iter().any(|scheme| text.split(scheme).skip(1).any(has_login))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::store::VARIABLE;

    #[test]
    fn a_local_socket_needs_no_encryption_and_any_other_host_does() {
        let mode = |hosts| {
            let url = format!("postgresql://{hosts}/runs?sslmode=require");
            Address::parse(&url, VARIABLE).unwrap().config.get_ssl_mode()
        };
        assert_eq!(
            ["%2Frun", "%2Frun,db", "db"].map(mode),
            [SslMode::Disable, SslMode::Require, SslMode::Require]
        );
    }

    #[test]
    fn no_form_of_url_shows_its_password() {
        for url in [
            "postgres://me:s3cr3t@db/runs",
            "postgresql://db:5432/runs?user=me&password=s3cr3t&sslmode=require",
            "postgres://me:s3/cr3t@db/runs",
        ] {
            assert_eq!(Address::parse(url, VARIABLE).unwrap().name, "postgresql://db:5432/runs");
            assert!(shows_a_password(&format!("--export=STORE={url}")));
        }
        for url in [
            "postgres://me:s3@cr3t@db/runs",
            "postgres://me:s3?cr3t@db/runs",
            "postgres://me:s3cr3t/runs",
            "postgres://db/runs?password=s3@cr3t",
            "postgres://db/runs?password=s3&cr3t=1",
            "postgres://db/runs?sslmode=s3cr3t",
            "mysql://me:s3cr3t@db/runs",
            "host=db password=s3cr3t",
        ] {
            let message = Address::parse(url, VARIABLE).err().expect(url).to_string();
            assert!(message.contains(VARIABLE) && !message.contains("cr3t"), "{message}");
        }
        assert!(!shows_a_password("t postgres://me@db:5432/runs --mail me@example.org"));
        assert!(shows_a_password("host=db password=s3cr3t"));
    }
}
