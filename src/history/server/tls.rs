//! Which servers to trust. As in libpq, only `verify-full` or a root certificate checks who it is.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::types::error::{BoxError, Error, Result};

/// PostgreSQL's manual signs a certificate with no extensions, which rustls does not take.
pub const CERTIFICATE_REMEDY: &str = "The certificate must be signed by sslrootcert, be of X.509 version 3, and name the host in a subjectAltName, since its common name is not read. docs/clusters.md shows how to make one";

/// Sets up TLS. With no file of roots, the system's are used.
pub fn connector(
    verifies: bool,
    roots_file: Option<&Path>,
    checks_name: bool,
) -> Result<MakeRustlsConnect> {
    let build = || {
        // The alternative adds post-quantum key exchange, and minutes of C to every build.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let named = match roots_file {
            Some(path) => CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?,
            None => Vec::new(),
        };
        let chain = verifies.then(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match roots_file {
                Some(_) => named.clone(),
                None => rustls_native_certs::load_native_certs().certs,
            });
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()
        });
        let trust = Trust {
            chain: chain.transpose()?,
            named,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust))
            .with_no_client_auth())
    };
    build().map(MakeRustlsConnect::new).map_err(|error: BoxError| {
        Error::input(format!(
            "the root certificates for the history's server cannot be read: {error}. Give \
             sslrootcert or PGSSLROOTCERT the path of a PEM file."
        ))
    })
}

#[derive(Debug)]
struct Trust {
    /// `None` encrypts without checking who the server is.
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// A server may show one of these itself, as a self-signed one does.
    named: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chain.as_ref().filter(|_| self.named.iter().all(|named| named != certificate)) {
            Some(chain) => {
                match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
                    // The name is checked last, once the chain has passed.
                    Err(rustls::Error::InvalidCertificate(
                        CertificateError::NotValidForName
                        | CertificateError::NotValidForNameContext { .. },
                    )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
                    verdict => verdict,
                }
            }
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
