package controlplane

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Authority is a throwaway certificate authority.
type Authority struct {
	PEM  []byte // its certificate
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority returns an authority with a new key.
func NewAuthority() *Authority {
	a := &Authority{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	a.cert = template("throwaway-" + rand.Text())
	a.cert.IsCA, a.cert.BasicConstraintsValid, a.cert.KeyUsage = true, true, x509.KeyUsageCertSign
	a.PEM = a.sign(a.cert, a.key.Public())
	return a
}

// Issue returns a certificate and its key, as PEM. The certificate is valid both
// for a user of that name in those groups, and for a server on loopback.
func (a *Authority) Issue(name string, groups ...string) (cert, key []byte) {
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	key = pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(private))})
	return a.Sign(private.Public(), name, groups...), key
}

// Sign is like Issue, but certifies a key that the caller has.
func (a *Authority) Sign(key crypto.PublicKey, name string, groups ...string) []byte {
	t := template(name)
	t.Subject.Organization = groups
	t.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	t.IPAddresses, t.DNSNames = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, []string{"localhost"}
	return a.sign(t, key)
}

// ServerTLS returns the settings for a server on loopback.
func (a *Authority) ServerTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(a.Issue("server")))}}
}

// Pool returns a pool that trusts only this authority.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.PEM)
	return pool
}

func (a *Authority) sign(t *x509.Certificate, key crypto.PublicKey) []byte {
	der := must(x509.CreateCertificate(rand.Reader, t, a.cert, key, a.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(1, 0, 0),
	}
}

// must is for calls whose every input is fixed in this package.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
