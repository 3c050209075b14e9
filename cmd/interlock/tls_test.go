//go:build unix

package main_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A certificate has no host name, like those that Redis's own script makes.
type certificate struct {
	template *x509.Certificate
	key      ed25519.PrivateKey
	chain    []byte // in PEM format
	file     string // has the chain and the key
}

// newCertificate makes a certificate that may sign others. Without an issuer it signs itself.
func newCertificate(w *locktest.World, subject string, issuer *certificate) *certificate {
	w.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	w.OK(err)
	c := &certificate{key: private, file: filepath.Join(w.TempDir(), "both.pem")}
	c.template = &x509.Certificate{
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	c.template.Subject.CommonName = subject
	if issuer == nil {
		issuer = c
	}
	signed, err := x509.CreateCertificate(rand.Reader, c.template, issuer.template, public, issuer.key)
	w.OK(err)
	c.chain = append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), issuer.chain...)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	w.OK(err)
	w.OK(os.WriteFile(c.file, slices.Concat(c.chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	return c
}

func TestSkipVerifyWithAnAuthoritySkipsOnlyTheName(t *testing.T) {
	t.Parallel()
	w := &locktest.World{T: t}
	right := newCertificate(w, "right", nil)
	wrong := newCertificate(w, "wrong", nil)
	own := newCertificate(w, "Generic-cert", newCertificate(w, "intermediate", right))
	start := func(args ...string) (*redistest.Server, string) {
		port := redistest.FreePort(t)
		args = append(args, "--tls-port", port, "--tls-auth-clients", "no")
		args = append(args, "--tls-cert-file", own.file, "--tls-key-file", own.file, "--tls-ca-cert-file", right.file)
		return redistest.Start(t, args...), "rediss://127.0.0.1:" + port
	}
	_, single := start()
	node, cluster := start("--cluster-enabled", "yes", "--tls-cluster", "yes",
		"--cluster-announce-ip", "127.0.0.1", "--cluster-announce-bus-port", redistest.FreePort(t))
	addSlots := []any{"cluster", "addslots"}
	for slot := range 16384 {
		addSlots = append(addSlots, slot)
	}
	node.Do(addSlots...)
	w.Until("the cluster is up", func() bool { return node.ReplyContains("cluster_state:ok", "cluster", "info") })

	for _, flags := range [][]string{{single}, {cluster}, {cluster, "--cluster"}} {
		verifying := shell{t, flags[0]}
		skipping := shell{t, flags[0] + "?skip_verify=true"}
		runWith := func(more ...string) []string {
			return slices.Concat([]string{"run", "--wait", "1h", "job"}, flags[1:], more, []string{"--", "true"})
		}
		skipping.run(runWith()...)
		skipping.run(runWith("--cacert", right.file)...)
		skipping.start(runWith("--cacert", wrong.file)...).exits(69).printsError("unknown authority")
		verifying.start(runWith("--cacert", right.file)...).exits(69).printsError("skip_verify")
	}
	shell{t, single + "?skip_verify=true"}.start("ls", "--sentinel", "locks", "--cacert", wrong.file).exits(69).printsError("unknown authority")
	shell{t, single + "?skip_verify=maybe"}.start("ls").exits(64).printsError("true or false")
	shell{t, node.Addr + "?skip_verify=true"}.start("ls").exits(64).printsError("rediss://")
}
