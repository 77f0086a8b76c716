package kube_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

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
