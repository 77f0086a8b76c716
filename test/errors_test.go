package kube_test

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestErrorsFromTheServer(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.Plane(t), t.Context()
	config := testkit.Config(t, p)
	c := kubetest.Connect(t, config)
	var status *kube.StatusError
	if err := errOf(configMaps(c).Create(ctx, newMap("Not Valid"))); !errors.As(err, &status) || !errors.Is(err, kube.ErrInvalid) {
		t.Fatalf("got %v, want ErrInvalid", err)
	}
	equal(t, status.Causes[0].Field, "metadata.name")
	fails(t, errOf(configMaps(c).InNamespace("nowhere").Create(ctx, newMap("a"))), kube.ErrNotFound, `namespaces "nowhere"`)
	fails(t, errOf(configMaps(c).Create(ctx, newMap("a", "k", strings.Repeat("x", 4<<20)))), nil, "413")
	check(t, kube.For[kube.Object](c, kube.Namespaces).Delete(ctx, c.Namespace()))
	eventually(t, "a refusal in a terminating namespace", func() bool {
		err := errOf(configMaps(c).Create(ctx, newMap("a"), kube.DryRun()))
		return errors.Is(err, kube.ErrForbidden) && errors.As(err, &status) && status.Causes[0].Reason == "NamespaceTerminating"
	})
	for token, want := range map[string]error{"wrong-token": kube.ErrUnauthorized, p.NobodyToken: kube.ErrForbidden, "": kube.ErrForbidden} {
		config.Token = token
		fails(t, errOf(configMaps(kubetest.Connect(t, config)).List(ctx)), want)
	}
	config.CAData = controlplane.NewAuthority().PEM
	sent := spy(config)
	fails(t, errOf(configMaps(kubetest.Connect(t, config)).List(ctx)), nil, "unknown authority")
	equal(t, len(sent.all()), 1)
}

func TestErrorsAreBounded(t *testing.T) {
	long, ctx := strings.Repeat("é", 1<<20), t.Context()
	maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet {
			return respond(200, `{"metadata":{"name":"a","creationTimestamp":"`+long+`"}}`)
		}
		return respond(422, statusJSON(422, "Invalid", "the start"+long+"the end", ""))
	}))
	refused := maps.Delete(ctx, "a")
	fails(t, refused, kube.ErrInvalid, "the start", "the end")
	for _, err := range []error{refused, maps.Delete(ctx, long+"/"), errOf(maps.Get(ctx, "a")), errOf(maps.WithLabel(long, "").List(ctx)), errOf(kube.ParsePath(long))} {
		inRange(t, "the length of an error", len(fmt.Sprint(err)), 1900, 2000)
	}
}

func TestOnlyTheObjectsOwn404IsGone(t *testing.T) {
	const gone, other = true, false
	for name, tc := range map[string]struct {
		body string
		gone bool
	}{
		"the pod":                 {statusJSON(404, "NotFound", "", `{"name":"web","kind":"pods"}`), gone},
		"the pod, by kind":        {statusJSON(404, "NotFound", "", `{"name":"web","kind":"Pod"}`), gone},
		"the pod, in words":       {statusJSON(404, "NotFound", `pods "web" not found`, ""), gone},
		"its namespace":           {statusJSON(404, "NotFound", "", `{"name":"default","kind":"namespaces"}`), gone},
		"a proxy's cluster":       {statusJSON(404, "NotFound", `cluster "web" not found`, ""), other},
		"a cluster, detailed":     {statusJSON(404, "NotFound", "", `{"name":"east","kind":"clusters"}`), other},
		"a budget":                {statusJSON(404, "NotFound", "", `{"name":"web","kind":"poddisruptionbudgets"}`), other},
		"another group":           {statusJSON(404, "NotFound", "", `{"name":"web","group":"metrics.k8s.io","kind":"pods"}`), other},
		"another group, in words": {statusJSON(404, "NotFound", `pods.metrics.k8s.io "web" not found`, ""), other},
		"another pod":             {statusJSON(404, "NotFound", "", `{"name":"other","kind":"pods"}`), other},
	} {
		t.Run(name, func(t *testing.T) {
			pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return respond(404, tc.body) }), kube.Pods)
			for _, err := range []error{pods.Delete(t.Context(), "web"), pods.Evict(t.Context(), "web"), pods.RemoveFinalizer(t.Context(), "web", "a.io/b")} {
				if tc.gone {
					check(t, err)
				} else {
					fails(t, err, kube.ErrNotFound)
					isNot(t, err, kube.ErrNotServed)
				}
			}
		})
	}
}

// OpenShift serves Projects from Namespaces, and passes their 404 on.
func TestA404MayNameTheKindBehindAWrappedOne(t *testing.T) {
	kind := kube.Kind{Group: "project.openshift.io", Version: "v1", Name: "Project", Plural: "projects"}
	projects := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) {
		return respond(404, statusJSON(404, "NotFound", `namespaces "shop" not found`, `{"name":"shop","kind":"namespaces"}`))
	}), kind)
	check(t, projects.Delete(t.Context(), "shop"))
	fails(t, projects.Delete(t.Context(), "another"), kube.ErrNotFound)
}

func TestAWrongPluralIsSuggested(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{widgets(t, c), kube.NetworkPolicies} {
		kind.Plural += "s"
		r := kube.For[kube.Object](c, kind)
		for _, err := range []error{errOf(r.Get(ctx, "a")), errOf(r.List(ctx)), errOf(r.WithName("a").Create(ctx, kube.Object{})), r.Delete(ctx, "a")} {
			fails(t, err, kube.ErrNotServed, "Plural")
		}
	}
	lacks(t, fmt.Sprint(errOf(kube.For[kube.Object](c, widgets(t, c)).Get(ctx, "a"))), "Plural")
}

func TestMissingSubresourceIsNotServed(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	withStatus := widgets(t, c)
	without := withStatus
	without.Version = "v1beta1"
	r := kube.For[kube.Object](c, without)
	must(r.WithName("a").Create(ctx, kube.Object{}))(t)
	for _, err := range []error{
		errOf(r.Subresource("status").Get(ctx, "a")), errOf(r.Subresource("status").Patch(ctx, "a", merge(`{}`))),
		errOf(r.Subresource("status").WithName("a").Apply(ctx, "m", kube.Object{})), r.SetScale(ctx, "a", 1),
		errOf(r.Subresource("status").Update(ctx, "a", func(*kube.Object) error { return nil })),
	} {
		fails(t, err, kube.ErrNotServed, "has no subresource")
	}
	for _, kind := range []kube.Kind{withStatus, without, kube.Deployments} {
		err := errOf(kube.For[kube.Object](c, kind).Subresource("status").Get(ctx, "missing"))
		fails(t, err, kube.ErrNotFound)
		isNot(t, err, kube.ErrNotServed)
	}
}

func TestErrorsFromProxies(t *testing.T) {
	all := []error{kube.ErrInvalid, kube.ErrUnauthorized, kube.ErrForbidden, kube.ErrNotFound, kube.ErrAlreadyExists,
		kube.ErrConflict, kube.ErrExpired, kube.ErrThrottled, kube.ErrDisruptionBudget, kube.ErrUnavailable, kube.ErrTimeout}
	for _, tc := range []struct {
		code          int
		body, message string
		want          error
	}{
		{401, "no such token: Bearer open-sesame", "no such token: Bearer [redacted]", kube.ErrUnauthorized},
		{403, "<html><body><h1>Access\n denied</h1></body></html>", "Access denied", kube.ErrForbidden},
		{404, "404 page not found\n", "404 page not found", kube.ErrNotFound},
		{409, `{"unrelated":true}`, "", kube.ErrConflict},
		{429, "Too many requests, please try again later.\n", "Too many requests, please try again later.", kube.ErrThrottled},
		{502, "\x1b[2J" + strings.Repeat("x", 1<<20), "[2J" + strings.Repeat("x", 296) + "...", kube.ErrUnavailable},
		{504, `{"metadata":{},"status":"Failure","message":"too slow","reason":"Timeout","code":504}`, "too slow", kube.ErrTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := faulty(t, func(*http.Request) (*http.Response, error) { return respond(tc.code, tc.body) }, func(c *kube.Config) { c.Token = "open-sesame" })
			err := configMaps(c).Delete(t.Context(), "a")
			var status *kube.StatusError
			if !errors.As(err, &status) {
				t.Fatalf("got %v, want a StatusError", err)
			}
			equal(t, status.Code, tc.code)
			equal(t, status.Message, cmp.Or(tc.message, tc.body))
			for _, target := range all {
				if target == tc.want {
					fails(t, err, target)
				} else {
					isNot(t, err, target)
				}
			}
		})
	}
}

func TestCheckResponse(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	post := func(body string) *http.Response {
		path := must(kube.Ref{Kind: kube.Secrets, Namespace: c.Namespace()}.Path())(t)
		return must(c.Do(must(http.NewRequestWithContext(t.Context(), "POST", path, strings.NewReader(body)))(t)))(t)
	}
	created := post(`{"metadata":{"name":"a"}}`)
	check(t, kube.CheckResponse(created))
	contains(t, string(must(io.ReadAll(created.Body))(t)), `"name":"a"`)
	check(t, created.Body.Close())
	fails(t, kube.CheckResponse(post(`{"metadata":{"name":"a"}}`)), kube.ErrAlreadyExists, "POST /api/v1/namespaces/", "already exists")
	fails(t, kube.CheckResponse(post(`{"metadata":{"name":"b"},"stringData":{"a b":"hunter2"}}`)), kube.ErrInvalid, "withheld")
	fails(t, kube.CheckResponse(&http.Response{StatusCode: 403}), kube.ErrForbidden)

	echo := faulty(t, func(req *http.Request) (*http.Response, error) { return respond(403, req.Header.Get("Authorization")) }, func(c *kube.Config) { c.Token = "open-sesame" })
	fails(t, kube.CheckResponse(must(echo.Do(must(http.NewRequest("GET", "/", nil))(t)))(t)), kube.ErrForbidden, "Bearer [redacted]")
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	t.Parallel()
	config, logs, ctx := kubetest.Config(t), &logbook{}, t.Context()
	config.Logger = logs.logger()
	c := kubetest.Connect(t, config)
	secrets := kube.For[kube.Object](c, kube.Secrets)
	must(secrets.Create(ctx, object(t, `{"metadata":{"name":"db"},"stringData":{"password":"hunter2"}}`)))(t)
	keepsSecrets := func(t *testing.T, err error, want string) {
		t.Helper()
		fails(t, err, nil, want)
		var status *kube.StatusError
		errors.As(err, &status)
		lacks(t, fmt.Sprintf("%v %#v %s", err, status, logs), "hunter2", "aHVudGVyMg", "8675309")
	}
	type misfit struct{ Data struct{ Password time.Time } }
	for want, err := range map[string]error{
		"patch: FieldValueInvalid": errOf(secrets.Patch(ctx, "db", merge(`{"data":{"other":"!"}}`))),
		"data[a b]":                errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"b"},"stringData":{"a b":"hunter2"}}`))),
		"500":                      errOf(secrets.Apply(ctx, "m", object(t, `{"metadata":{"name":"db"},"stringData":{"pin":8675309}}`))),
		"already exists":           errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"db"}}`))),
		"does not fit":             errOf(kube.As[misfit](secrets).Get(ctx, "db")),
	} {
		keepsSecrets(t, err, want)
	}
	t.Run("admission policy", func(t *testing.T) {
		testkit.NeedKubernetes(t, c, 30, "ValidatingAdmissionPolicy")
		policy := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"matchConstraints":{"resourceRules":[
		{"apiGroups":[""],"apiVersions":["v1"],"operations":["UPDATE"],"resources":["secrets"],"resourceNames":["db"]}]},
		"validations":[{"expression":"!has(object.metadata.labels)","reason":"Forbidden","messageExpression":"'weak: ' + object.data.password"}]}}`, c.Namespace())
		binding := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"policyName":%[1]q,"validationActions":["Warn"]}}`, c.Namespace())
		must(kube.For[kube.Object](c, kube.ValidatingAdmissionPolicies).Create(ctx, object(t, policy)))(t)
		bindings := kube.For[kube.Object](c, kube.ValidatingAdmissionPolicyBindings)
		must(bindings.Create(ctx, object(t, binding)))(t)
		label := func() error {
			return errOf(secrets.Patch(ctx, "db", merge(`{"metadata":{"labels":{"a":"b"}}}`), kube.DryRun()))
		}
		eventually(t, "the policy to warn", func() bool { return label() == nil && strings.Contains(logs.String(), "server warning") })
		must(bindings.Patch(ctx, c.Namespace(), merge(`{"spec":{"validationActions":["Deny"]}}`)))(t)
		eventually(t, "the policy to deny", func() bool { return label() != nil })
		keepsSecrets(t, label(), "ValidatingAdmissionPolicy")
		check(t, bindings.Delete(ctx, c.Namespace()))
	})
}

func TestRefusedSecretKeepsWhatHelps(t *testing.T) {
	t.Parallel()
	secrets, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Secrets), t.Context()
	must(secrets.WithName("b").Create(ctx, object(t, `{"stringData":{"k":"hunter2"}}`)))(t)
	for want, err := range map[string]error{
		"(c) does not match the name":                     errOf(secrets.Patch(ctx, "b", merge(`{"metadata":{"name":"c"}}`))),
		"namespace of the provided object does not match": errOf(secrets.Patch(ctx, "b", merge(`{"metadata":{"namespace":"c"}}`))),
		"not supported: colour":                           secrets.WithField("colour", "red").DeleteAll(ctx),
		`metadata.name: Invalid value: "Not_Valid"`:       errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"Not_Valid"},"stringData":{"k":"hunter2"}}`))),
		`metadata.labels: Invalid value: "a b"`:           errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"a","labels":{"k":"a b"},"annotations":{"c d":"hunter2"}}}`))),
		"is not base64":                                   errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"a"},"data":{"k":"hunter2!"}}`))),
		"a value is not base64":                           errOf(secrets.Apply(ctx, "m", object(t, `{"metadata":{"name":"a"},"data":{"k":"hunter2!"}}`))),
		"stringData: wrong type":                          errOf(secrets.Create(ctx, object(t, `{"metadata":{"name":"a"},"stringData":{"pin":8675309}}`))),
		"stringData.pin: wrong type":                      errOf(secrets.Apply(ctx, "m", object(t, `{"metadata":{"name":"a"},"stringData":{"pin":8675309}}`))),
	} {
		fails(t, err, kube.ErrInvalid, want)
		lacks(t, fmt.Sprintf("%v %#[1]v", err), "hunter2", "aHVudGVyMg", "8675309")
	}
}

func TestRefusedSecretNamesAnOrdinaryCause(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	secrets := kube.For[kube.Object](c, kube.Secrets)
	create := func(body string) error {
		return errOf(secrets.WithName("a").Create(ctx, object(t, body), kube.DryRun()))
	}
	names := func(err error, cause string) {
		t.Helper()
		fails(t, err, nil, cause)
		lacks(t, fmt.Sprintf("%v %#[1]v", err), "hunter2", "aHVudGVyMg", "'h'")
	}
	must(secrets.WithName("b").Create(ctx, object(t, `{"stringData":{"k":"hunter2"}}`)))(t)
	names(errOf(secrets.Patch(ctx, "b", merge(`{"type":"example.com/other"}`))), "field is immutable")
	names(create(`{"stringData":{"a b":"hunter2"}}`), "a valid config key must consist of")
	names(create(`{"stringData":{".docker x":"hunter2"}}`), "a valid config key must consist of")
	names(create(`{"type":"kubernetes.io/dockerconfigjson","stringData":{".dockerconfigjson":"hunter2"}}`), "not a JSON object")
	names(create(`{"type":"kubernetes.io/dockercfg","stringData":{".dockercfg":"hunter2"}}`), "not a JSON object")
	names(create(`{"stringData":{"k":"`+strings.Repeat("hunter2", 500_000)+`"}}`), "limit is 3145728")

	// The webhook's response is no review, and the server's error quotes it.
	webhook := serveTLS(t, testkit.Plane(t).CA, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusInternalServerError) })
	hook := parsed(t, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s},
  webhooks: [{name: vault.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %q},
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}]}`,
		c.Namespace(), webhook.URL, base64.StdEncoding.EncodeToString(testkit.Plane(t).CA.PEM)))
	must(c.ApplyManifest(ctx, "test", hook))(t)
	eventually(t, "the webhook to be called", func() bool { return create(`{}`) != nil })
	names(create(`{}`), `failed calling webhook "vault.example.com"`)
	check(t, c.DeleteManifest(ctx, hook))

	// The admission plugin that checks owners is off by default. A webhook that repeats its words stays withheld.
	const owner = `secrets "a" is forbidden: cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on`
	for message, want := range map[string]string{owner: owner, `admission webhook "a" denied the request: ` + owner + " hunter2": "withheld"} {
		secrets = kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(403, statusJSON(403, "Forbidden", message, ""))
		}), kube.Secrets)
		names(create(`{}`), want)
	}
}

func TestErrorLeadsWithItsCause(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	leadsWith := func(err error, cause string) {
		t.Helper()
		fails(t, err, kube.ErrInvalid, cause)
		inRange(t, fmt.Sprint("the length of ", err), len(fmt.Sprint(err)), 0, 400)
	}
	deployments, good := kube.For[kube.Object](c, kube.Deployments), object(t, deploymentJSON)
	check(t, good.Set(`": } Invalid value: [ \`, "metadata", "annotations", "note"))
	bad := must(deployments.Create(ctx, good))(t)
	check(t, bad.Set(2, "spec", "replicass"))
	const misspelt = `{"spec":{"replicass":2}}`
	patchErr := errOf(deployments.Patch(ctx, "web", merge(misspelt)))
	for _, err := range []error{
		patchErr, errOf(deployments.Create(ctx, bad)), errOf(deployments.Replace(ctx, bad)),
		errOf(deployments.Apply(ctx, "m", bad)), errOf(deployments.Patch(ctx, "web", kube.StrategicPatch(bad))),
		errOf(deployments.Update(ctx, "web", setting(t, misspelt))),
	} {
		leadsWith(err, "spec.replicass")
	}
	leadsWith(errOf(deployments.Patch(ctx, "web", merge(`{"spec":{"replicas":"two"}}`))), "cannot unmarshal string")
	var status *kube.StatusError
	errors.As(patchErr, &status)
	contains(t, status.Message, "proxy:1")

	jobs := kube.For[kube.Object](c, kube.Jobs).WithName("once")
	must(jobs.Create(ctx, object(t, `{"spec":{"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"a","image":"a","args":["}: \""]}]}}}}`)))(t)
	leadsWith(errOf(jobs.Patch(ctx, "once", merge(`{"spec":{"template":{"spec":{"hostname":"b"}}}}`))), "field is immutable")
}

func TestMutatingPolicyThatRefusesASecretIsNamed(t *testing.T) {
	t.Parallel()
	secret := object(t, `{"metadata":{"name":"db"},"stringData":{"password":"hunter2"}}`)
	t.Run("canned", func(t *testing.T) {
		for _, who := range []string{`policy 'a' with binding 'b'`, `policy "a"`} {
			message := who + " denied request: no such key: hunter2 is forbidden: User "
			err := errOf(kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) {
				return respond(403, statusJSON(403, "Invalid", message, fmt.Sprintf(`{"causes":[{"message":%q}]}`, message)))
			}), kube.Secrets).Create(t.Context(), secret))
			fails(t, err, kube.ErrForbidden, who+" denied the request")
			lacks(t, fmt.Sprintf("%v %#[1]v", err), "hunter2")
		}
	})
	t.Run("real", func(t *testing.T) {
		c := kubetest.Client(t)
		testkit.NeedKubernetes(t, c, 36, "MutatingAdmissionPolicy")
		policy := parsed(t, fmt.Sprintf(`
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {reinvocationPolicy: Never,
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]},
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: {'a': '/b'}[string(object.data.password)]}]"}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s}}`, c.Namespace()))
		must(c.ApplyManifest(t.Context(), "test", policy))(t)
		var err error
		eventually(t, "the policy to refuse", func() bool {
			_, err = kube.For[kube.Object](c, kube.Secrets).Create(t.Context(), secret, kube.DryRun())
			return errors.Is(err, kube.ErrForbidden)
		})
		fails(t, err, nil, fmt.Sprintf("policy '%s' with binding '%[1]s' denied the request", c.Namespace()))
		lacks(t, fmt.Sprintf("%v %#[1]v", err), "hunter2", "aHVudGVyMg")
		check(t, c.DeleteManifest(t.Context(), policy))
	})
}
