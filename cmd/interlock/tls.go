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

// apply adds the flags to the configuration that go-redis has made from the address. That is nil without TLS.
func (f tlsFlags) apply(config *tls.Config) error {
	if f == (tlsFlags{}) {
		return nil
	} else if config == nil {
		return errors.New("--cacert, --cert, --key and --sni need a redis:// or rediss:// address, or host:port")
	}
	config.ServerName = cmp.Or(f.sni, config.ServerName)
	if f.cacert != "" {
		text, err := os.ReadFile(f.cacert)
		if err != nil {
			return fmt.Errorf("--cacert: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return fmt.Errorf("--cacert: %s has no certificate in PEM format", f.cacert)
		}
	}
	if f.key != "" && f.cert == "" {
		return errors.New("--key needs --cert")
	} else if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}
