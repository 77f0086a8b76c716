package kubetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"testing"

	"github.com/kube/kube"
)

// Rule is a rule of a Role or a ClusterRole.
type Rule struct {
	APIGroups     []string `json:"apiGroups"`               // "" is the core group
	Resources     []string `json:"resources"`               // such as "pods" or "pods/status"
	ResourceNames []string `json:"resourceNames,omitempty"` // all objects if empty
	Verbs         []string `json:"verbs"`
}

// Allow returns the rule that allows verbs, such as "list", on a kind. That does not
// cover the kind's subresources, such as its status, which need a [Rule] of their own.
func Allow(kind kube.Kind, verbs ...string) Rule {
	return Rule{APIGroups: []string{kind.Group}, Resources: []string{kind.Plural}, Verbs: verbs}
}

// ServiceAccount returns a copy of admin that acts as the service account of that
// name in admin's namespace, so that a test can prove which permissions a program
// needs. It creates the account if it is missing, and grants it the rules in that
// namespace. For other namespaces and for cluster-scoped kinds, use [Grant].
//
// The copy has the account's token, no other credential, and no impersonation. It
// keeps admin's WrapTransport unless that makes the server see another user.
func ServiceAccount(t testing.TB, admin *kube.Config, name string, rules ...Rule) *kube.Config {
	t.Helper()
	c := Connect(t, admin)
	defer c.Close()
	account := kube.For[kube.Object](c, kube.ServiceAccounts).WithName(name)
	if _, err := account.Create(t.Context(), kube.Object{}); !errors.Is(err, kube.ErrAlreadyExists) {
		check(t, err)
	}
	const day = 24 * 60 * 60 // the default of an hour is too short for a long test
	request, err := account.Subresource("token").Create(t.Context(), kube.Object{"spec": kube.Object{"expirationSeconds": day}})
	check(t, err)
	Grant(t, c, name, c.Namespace(), rules...)
	config := withoutCredentials(t, admin)
	config.Token = request.GetString("status", "token")
	user := accountUser(c.Namespace(), name)
	if config.WrapTransport != nil && checkUser(t, config, user) != nil {
		config.WrapTransport = nil
	}
	check(t, checkUser(t, config, user))
	return config
}

func accountUser(namespace, name string) string {
	return "system:serviceaccount:" + namespace + ":" + name
}

// withoutCredentials copies the settings that say how to reach the server. It names
// those, since a Config from a kubeconfig also has credentials in an unexported field.
func withoutCredentials(t testing.TB, c *kube.Config) *kube.Config {
	t.Helper()
	server, err := url.Parse(c.Server)
	check(t, err)
	server.User = nil
	settings := c.TLS.Clone()
	if settings != nil {
		// A resumed session would have the certificate with which it began.
		settings.Certificates, settings.GetClientCertificate, settings.ClientSessionCache = nil, nil, nil
	}
	return &kube.Config{
		Server: server.String(), Namespace: c.Namespace, CAFile: c.CAFile, CAData: c.CAData, TLS: settings,
		ForbidExec: c.ForbidExec, ProxyURL: c.ProxyURL, Dial: c.Dial, WrapTransport: c.WrapTransport,
		DisableCompression: c.DisableCompression, UserAgent: c.UserAgent, Timeouts: c.Timeouts, Logger: c.Logger,
	}
}

// checkUser returns an error unless the server takes config for that user. A proxy
// such as kubectl's adds credentials of its own.
func checkUser(t testing.TB, config *kube.Config, want string) error {
	t.Helper()
	c := Connect(t, config)
	defer c.Close()
	review, err := kube.For[kube.Object](c, kube.SelfSubjectReviews).Create(t.Context(), kube.Object{})
	if got := review.GetString("status", "userInfo", "username"); err == nil && got != want {
		return fmt.Errorf("the server takes the token of %s for the user %q; does a proxy add credentials?", want, got)
	}
	return err
}

// Grant gives more permissions to a service account of admin's namespace. They
// apply in namespace, or in the whole cluster if that is empty. Grant returns
// when the server enforces them.
func Grant(t testing.TB, admin *kube.Client, account, namespace string, rules ...Rule) {
	t.Helper()
	if len(rules) == 0 {
		return
	}
	roleKind, bindingKind := kube.Roles, kube.RoleBindings
	if namespace == "" {
		roleKind, bindingKind = kube.ClusterRoles, kube.ClusterRoleBindings
	}
	name := account + "-" + rand.Text()
	create := func(kind kube.Kind, obj kube.Object) {
		t.Helper()
		r := kube.For[kube.Object](admin, kind).WithName(name)
		if kind.Namespaced {
			r = r.InNamespace(namespace)
		}
		_, err := r.Create(t.Context(), obj)
		check(t, err)
	}
	create(roleKind, kube.Object{"rules": rules})
	create(bindingKind, kube.Object{
		"roleRef":  kube.Object{"kind": roleKind.Name, "name": name},
		"subjects": []kube.Object{{"kind": "ServiceAccount", "name": account, "namespace": admin.Namespace()}},
	})
	// An earlier grant may cover some of the permissions, so each one is checked.
	user := accountUser(admin.Namespace(), account)
	for _, rule := range rules {
		for _, attributes := range rule.permissions(namespace) {
			waitUntilAllowed(t, admin, user, attributes)
		}
	}
}

// permissions returns each thing that the rule allows, as the resourceAttributes
// of a SubjectAccessReview.
func (r Rule) permissions(namespace string) (all []kube.Object) {
	names := r.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	for _, group := range r.APIGroups {
		for _, resource := range r.Resources {
			for _, name := range names {
				for _, verb := range r.Verbs {
					all = append(all, kube.Object{"namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb})
				}
			}
		}
	}
	return all
}

func waitUntilAllowed(t testing.TB, admin *kube.Client, user string, attributes kube.Object) {
	t.Helper()
	reviews := kube.For[kube.Object](admin, kube.SubjectAccessReviews)
	waitFor(t, func() error {
		review, err := reviews.Create(t.Context(), kube.Object{"spec": kube.Object{"user": user, "resourceAttributes": attributes}})
		check(t, err)
		if !review.GetBool("status", "allowed") {
			return fmt.Errorf("%s still lacks the permission %v", user, attributes)
		}
		return nil
	})
}
