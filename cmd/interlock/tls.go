package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// tlsFlags have the names and meanings that redis-cli gives them. Any of them turns TLS on.
type tlsFlags struct{ cacert, cert, key, sni string }

// apply adds the flags and the URL's skip_verify to the configuration that go-redis has made from the
// address. That is nil without TLS.
func (f tlsFlags) apply(config *tls.Config, skipVerify bool) error {
	if f == (tlsFlags{}) && !skipVerify {
		return nil
	}
	if config == nil && skipVerify {
		return errors.New("the URL option skip_verify needs a rediss:// address")
	}
	if config == nil {
		return errors.New("--cacert, --cert, --key and --sni need a redis:// or rediss:// address, or host:port")
	}
	config.ServerName = cmp.Or(f.sni, config.ServerName)
	config.InsecureSkipVerify = skipVerify
	if f.cacert != "" {
		authorities, err := readAuthorities(f.cacert)
		if err != nil {
			return fmt.Errorf("--cacert: %w", err)
		}
		config.RootCAs = authorities
		if skipVerify {
			// Whoever names an authority wants it verified. skip_verify then skips only the name.
			config.VerifyConnection = verifyAuthority(authorities)
		}
	}
	if f.key != "" && f.cert == "" {
		return errors.New("--key needs --cert")
	}
	if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}

func readAuthorities(file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate in PEM format", file)
	}
	return authorities, nil
}

// verifyAuthority verifies a server's certificate as crypto/tls does, except for its name. redis-cli
// does the same, and the certificates that Redis's own script makes have no name.
func verifyAuthority(authorities *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		chain := state.PeerCertificates // On a client it is never empty.
		options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
		for _, certificate := range chain[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if _, err := chain[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
}
