package kube_test

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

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
			c := faulty(t, func(*http.Request) (*http.Response, error) { return answer(tc.code, tc.body) }, func(c *kube.Config) { c.Token = "open-sesame" })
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
	fails(t, kube.CheckResponse(nil), nil, "needs a response")

	echo := faulty(t, func(req *http.Request) (*http.Response, error) { return answer(403, req.Header.Get("Authorization")) }, func(c *kube.Config) { c.Token = "open-sesame" })
	fails(t, kube.CheckResponse(must(echo.Do(must(http.NewRequest("GET", "/", nil))(t)))(t)), kube.ErrForbidden, "Bearer [redacted]")
}
