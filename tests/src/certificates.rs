//! Certificates for loopback.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Cluster;

pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A new certificate and its key, in PEM.
    pub fn issue(&self) -> (String, String) {
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

impl Cluster {
    /// Turns TLS on, before the nodes start.
    pub fn with_tls(mut self, authority: &CertificateAuthority) -> Self {
        self.trust(&[authority]);
        self.renew_certificates(authority);
        let dir = self.dir().to_owned();
        for node in &mut self.nodes {
            node.arguments
                .extend(["cert", "key", "ca"].map(|file| format!("--tls-{file}={}", dir.join(file).display())));
            node.url = node.url.replace("http:", "https:");
            node.dialer.ca_file = Some(dir.join("ca"));
        }
        self
    }

    fn replace_file(&self, name: &str, contents: String) {
        std::fs::write(self.dir().join("new"), contents).unwrap();
        std::fs::rename(self.dir().join("new"), self.dir().join(name)).unwrap();
    }

    pub fn trust(&self, authorities: &[&CertificateAuthority]) {
        self.replace_file("ca", authorities.iter().map(|authority| authority.pem()).collect());
    }

    pub fn renew_certificates(&self, authority: &CertificateAuthority) {
        let (certificate, key) = authority.issue();
        self.replace_file("cert", certificate);
        self.replace_file("key", key);
    }
}
