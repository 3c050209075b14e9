package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// StartTLS starts a server with Redis's defaults for TLS, which ask the client for a certificate too. file has
// the one key and certificate, which serve the server, the client and the authority. They are for 127.0.0.1 and redis.test.
func StartTLS(t T) (server *Server, addr, file string) {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"redis.test"}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "redis.test"
	template.Issuer, template.NotBefore = template.Subject, time.Now().Add(-time.Hour)
	certificate, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	file = filepath.Join(t.TempDir(), "both.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	if err := errors.Join(keyErr, signErr, encodeErr, os.WriteFile(file, text, 0o600)); err != nil {
		t.Fatalf("%v", err)
	}
	port := FreePort(t)
	return Start(t, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file), "127.0.0.1:" + port, file
}
