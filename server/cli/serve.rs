//! `skep serve`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use skep_client::shell::key_and_value;
use skep_engine::Engine;
use skep_server::auth::{Authentication, LdapConfig};
use skep_server::{Network, Policy, Server, TlsFiles};
use skep_settings::Settings;
use skep_types::{Error, Result};

use crate::cluster::Secret;
use crate::service::Service;
use crate::site_server::{self, SiteServer};
use crate::{DataDirectory, site_security};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    directory: DataDirectory,
    /// The address to listen on. Beyond loopback, --auth is required [default: hive-site.xml's, or 127.0.0.1]
    #[arg(long, visible_alias = "host", value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// The port for binary Thrift; 0 selects a free port [default: hive-site.xml's, or 10000]
    #[arg(long)]
    port: Option<u16>,
    /// The port for Thrift over HTTP, REST and the web console [default: hive-site.xml's, or 10001]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// A local directory that statements may read and write (repeatable)
    #[arg(long, value_name = "DIR")]
    allow_local: Vec<PathBuf>,
    /// Let TRANSFORM run users' scripts, with the server's own permissions
    #[arg(long)]
    allow_transform: bool,
    /// A setting that every session starts with (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    hiveconf: Vec<(String, String)>,
    /// Run large statements on the workers of this scheduler
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: Option<String>,
    #[command(flatten)]
    secret: Secret,
    #[command(flatten, next_help_heading = "Access")]
    access: Access,
    #[command(flatten, next_help_heading = "Limits")]
    limits: Limits,
}

#[derive(Args)]
struct Access {
    /// The authentication method [default: none on loopback, or what --password-file or --ldap-url implies]
    #[arg(long, value_name = "METHOD")]
    auth: Option<Method>,
    /// The file that `skep user` manages [default: passwords in the data directory]
    #[arg(long, value_name = "FILE", conflicts_with = "ldap_url")]
    password_file: Option<PathBuf>,
    /// An ldap:// or ldaps:// URL
    #[arg(long, value_name = "URL", requires = "ldap_user_pattern")]
    ldap_url: Option<String>,
    /// The name to bind as, with %s for the user, such as uid=%s,ou=people,dc=example,dc=com
    #[arg(long, value_name = "DN", requires = "ldap_url")]
    ldap_user_pattern: Option<String>,
    /// A PEM certificate chain, which turns on TLS for both ports
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A user who may open sessions as other users (repeatable)
    #[arg(long, value_name = "USER")]
    proxy_user: Vec<String>,
    /// A user who may see and cancel everyone's statements (repeatable)
    #[arg(long, value_name = "USER")]
    admin: Vec<String>,
    /// The log of statements and failed logins [default: audit.log in the data directory]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
}

#[derive(Args)]
struct Limits {
    /// The limit for both ports combined
    #[arg(long, value_name = "N", default_value_t = Policy::default().max_connections as u32)]
    max_connections: u32,
    /// The limit for all users combined
    #[arg(long, value_name = "N", default_value_t = Policy::default().max_sessions as u32)]
    max_sessions: u32,
    /// Close a session that has been idle this long [default: hive-site.xml's, or 14400]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    idle_session_timeout: Option<u32>,
    /// Close a finished operation that has not been read for this long [default: hive-site.xml's, or 7200]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    idle_operation_timeout: Option<u32>,
    /// How long running statements may continue after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    drain_timeout: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Method {
    None,
    #[value(alias = "file")]
    Password,
    Ldap,
}

pub async fn run_server(arguments: Arguments) -> Result<()> {
    let Arguments { directory, access, limits, .. } = &arguments;
    let mut config = directory.load_config(&arguments.hiveconf)?;
    let site = SiteServer(&config.settings);
    let bind = &arguments.bind.map_or_else(|| site.get_bind_address(), Ok)?;
    let port = arguments.port.map_or_else(|| site.get_port("hive.server2.thrift.port", 10000), Ok)?;
    let http_port = arguments.http_port.map_or_else(|| site.get_port("hive.server2.thrift.http.port", 10001), Ok)?;
    site_security::check_server(&config.settings, access.tls_cert.is_some())?;
    let (init_file, default) = (site.find_init_file(&directory.configuration), Policy::default());
    let data_dir = directory.path()?;
    let password_file = access.password_file.clone().unwrap_or_else(|| data_dir.join(crate::admin::PASSWORD_FILE));
    let audit_log = access.audit_log.clone().unwrap_or_else(|| data_dir.join("audit.log"));
    let policy = Policy {
        authentication: access.resolve_authentication(*bind, &password_file, &config.settings)?,
        proxy_users: access.proxy_user.clone(),
        admins: access.admin.clone(),
        audit_log: Some(audit_log.clone()),
        max_connections: limits.max_connections as usize,
        max_sessions: limits.max_sessions as usize,
        idle_session_timeout: site
            .get_timeout(limits.idle_session_timeout, "hive.server2.idle.session.timeout")?
            .unwrap_or(default.idle_session_timeout),
        idle_operation_timeout: site
            .get_timeout(limits.idle_operation_timeout, "hive.server2.idle.operation.timeout")?
            .unwrap_or(default.idle_operation_timeout),
        init_statements: init_file.as_deref().map(site_server::read_init_statements).transpose()?.unwrap_or_default(),
        thrift_path: site.get_thrift_path()?,
    };
    let tls =
        access.tls_cert.clone().zip(access.tls_key.clone()).map(|(certificates, key)| TlsFiles { certificates, key });
    (config.allow_local, config.allow_transform) = (arguments.allow_local.clone(), arguments.allow_transform);
    config.protected.extend([password_file, audit_log]);
    config.protected.extend([access.tls_key.clone(), access.tls_cert.clone(), init_file].into_iter().flatten());
    config.protected.extend(arguments.secret.cluster_secret.clone());
    if let Some(scheduler) = &arguments.scheduler {
        config.cluster = Some(Arc::new(skep_cluster::Client::new(scheduler, &arguments.secret.network()?)?));
    }

    let mut service = Service::start()?;
    let server = Server::new(Engine::open(config).await?, policy)?;
    let (options, scheme) = if tls.is_some() { (";ssl=true", "https") } else { ("", "http") };
    let addresses = server.listen(&Network { bind: *bind, port, http_port, tls }).await?;
    let display_address = |address: SocketAddr| {
        if bind.is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() }
    };
    let url = format!("jdbc:hive2://{}/default{options}", display_address(addresses.thrift));
    let _announcement = directory.register_server(&url)?;
    println!("Skep {} is serving {}", env!("CARGO_PKG_VERSION"), data_dir.display());
    println!("  JDBC     {url}\n  Console  {scheme}://{}/", display_address(addresses.http));

    service.wait_for_shutdown_signal().await;
    tracing::info!("stopping once running statements end; a second signal stops at once");
    tokio::select! {
        () = server.shut_down(Duration::from_secs(limits.drain_timeout.into())) => Ok(()),
        () = service.wait_for_shutdown_signal() => Err(Error::execution("Stopped before running statements ended")),
    }
}

impl Access {
    fn resolve_authentication(
        &self,
        bind: IpAddr,
        password_file: &std::path::Path,
        settings: &Settings,
    ) -> Result<Authentication> {
        let implied =
            self.password_file.as_ref().map(|_| Method::Password).or(self.ldap_url.as_ref().map(|_| Method::Ldap));
        if self.auth.zip(implied).is_some_and(|(given, implied)| given != implied) {
            return Err(Error::execution("--auth contradicts --password-file or --ldap-url"));
        }
        if self.auth.or(implied).is_none()
            && let Some(authentication) = site_security::get_authentication(settings)?
        {
            return Ok(authentication);
        }
        match (self.auth.or(implied), self.ldap_url.clone().zip(self.ldap_user_pattern.clone())) {
            (None, _) if !bind.is_loopback() => Err(Error::execution(format!(
                "Refusing to listen on {bind} without authentication"
            ))
            .with_hint("Specify --auth password or --auth ldap, or --auth none to allow anyone who can connect.")),
            (None | Some(Method::None), _) => Ok(Authentication::None),
            (Some(Method::Password), _) if !password_file.exists() => {
                Err(Error::execution(format!("{} does not exist", password_file.display()))
                    .with_hint("Run `skep user add NAME` first."))
            }
            (Some(Method::Password), _) => Ok(Authentication::PasswordFile(password_file.into())),
            (Some(Method::Ldap), Some((url, user_pattern))) => Ok(Authentication::Ldap(LdapConfig {
                url,
                user_patterns: vec![user_pattern],
                accepts_any_principal: false,
            })),
            (Some(Method::Ldap), None) => Err(Error::execution("--auth ldap needs --ldap-url and --ldap-user-pattern")),
        }
    }
}
