package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/openapi"
)

// CheckType reports, with t.Errorf, each field of T that the server's schema of
// kind lacks or that T cannot hold. A report has the field's JSON path, such as
// spec.ports[].targetPort, and says what to write instead.
//
//	kubetest.CheckType[service](t, c, kube.Services)
//
// T's fields are those that encoding/json sees. A field without a tag may have any
// case, but a tag must match exactly. A type must hold every value that the schema
// allows, so an integer may be narrow or unsigned only if the schema has such
// bounds. CheckType does not look into any, [json.RawMessage], [kube.Object] or
// another type with an UnmarshalJSON method. It accepts [time.Time] for a string that has
// no format, and any field where the schema preserves unknown ones.
//
// The client needs no permissions. CheckType waits for the schema of a CRD that was
// just installed, and ends the test if the kind has no schema. It waits for a change
// to a CRD too, if the client may get the CRD or if [Apply] made the change.
func CheckType[T any](t testing.TB, c *kube.Client, kind kube.Kind) {
	t.Helper()
	doc, resolved := waitForSchema(t, c, kind)
	for _, finding := range doc.Check(reflect.TypeFor[T](), doc.Find(resolved)) {
		t.Errorf("kubetest: %s: %s", kind, finding)
	}
}

var (
	errNoSchema = errors.New("the server serves the kind, but /openapi/v3 does not describe it")
	errStale    = errors.New("the server still publishes an earlier schema")
)

// unseenCRDWait is how long a client that may not read CRDs waits for a missing
// schema. Such a client cannot tell a new CRD from one that does not exist.
const unseenCRDWait = 10 * time.Second

// waitForSchema returns the kind's document, and the kind as discovery completes it.
// The server publishes a CRD's schema some time after it has stored the CRD, so the
// stored CRD says what to wait for.
func waitForSchema(t testing.TB, c *kube.Client, kind kube.Kind) (doc *openapi.Document, resolved kube.Kind) {
	t.Helper()
	start := time.Now()
	waitFor(t, func() (err error) {
		t.Helper()
		doc, resolved, err = publishedSchema(t.Context(), c, kind)
		if !errors.Is(err, kube.ErrNotServed) && !errors.Is(err, errNoSchema) {
			check(t, err)
		}
		stored, crdErr := storedSchema(t.Context(), c, resolved)
		switch {
		case errors.Is(crdErr, kube.ErrForbidden) && time.Since(start) < unseenCRDWait:
		case crdErr != nil && !errors.Is(crdErr, kube.ErrForbidden):
			check(t, crdErr)
		case stored == nil: // nothing is on its way
			check(t, err)
		case err == nil && !openapi.Same(doc.Find(resolved), stored):
			return fmt.Errorf("%w of %s", errStale, kind)
		}
		return err
	})
	return doc, resolved
}

// waitOutStaleSchemas waits until the server publishes no earlier schema of a CRD
// that was just applied. A client that may not read the CRD could not tell.
func waitOutStaleSchemas(t testing.TB, c *kube.Client, crd kube.Object) {
	t.Helper()
	versions, _ := crd.Get("spec", "versions")
	list, _ := versions.([]any)
	for _, version := range list {
		fields, _ := version.(map[string]any)
		kind := kube.Kind{
			Group: crd.GetString("spec", "group"), Version: kube.Object(fields).GetString("name"),
			Plural: crd.GetString("spec", "names", "plural"),
		}
		waitFor(t, func() error {
			// A schema that is missing or cannot be read misleads nobody.
			doc, resolved, err := publishedSchema(t.Context(), c, kind)
			stored, _ := storedSchema(t.Context(), c, kind)
			if err == nil && stored != nil && !openapi.Same(doc.Find(resolved), stored) {
				return fmt.Errorf("%w of %s", errStale, kind)
			}
			return nil
		})
	}
}

// publishedSchema returns a document that has the kind's schema, and the kind as far
// as discovery completes it.
func publishedSchema(ctx context.Context, c *kube.Client, kind kube.Kind) (*openapi.Document, kube.Kind, error) {
	resolved, err := c.Resolve(ctx, kind)
	if err != nil {
		return nil, kind, fmt.Errorf("no schema of %s: %w", kind, err)
	}
	doc, err := fetchDocument(ctx, c, resolved)
	if err == nil && doc.Find(resolved) == nil {
		err = errNoSchema
	}
	if err != nil {
		return nil, resolved, fmt.Errorf("no schema of %s: %w", kind, err)
	}
	return doc, resolved, nil
}

func fetchDocument(ctx context.Context, c *kube.Client, kind kube.Kind) (*openapi.Document, error) {
	path := "/openapi/v3/apis/"
	if kind.Group == "" {
		path = "/openapi/v3/api/"
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, path+kind.APIVersion(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusNotFound {
		return nil, errNoSchema
	}
	if err := kube.CheckResponse(resp); err != nil {
		return nil, err
	}
	doc := &openapi.Document{}
	return doc, json.NewDecoder(resp.Body).Decode(doc)
}

// storedSchema returns the schema in the CRD that serves kind, or nil if no CRD does.
func storedSchema(ctx context.Context, c *kube.Client, kind kube.Kind) (*openapi.Schema, error) {
	type definition struct {
		Spec struct {
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Served bool
				Schema struct{ OpenAPIV3Schema *openapi.Schema }
			}
		}
	}
	if !strings.Contains(kind.Group, ".") || kind.Plural == "" { // the group of a CRD has a dot
		return nil, nil
	}
	crd, err := kube.For[definition](c, kube.CustomResourceDefinitions).Get(ctx, kind.Plural+"."+kind.Group)
	if errors.Is(err, kube.ErrNotFound) {
		return nil, nil
	}
	for _, version := range crd.Spec.Versions {
		if version.Served && version.Name == kind.Version && (kind.Name == "" || kind.Name == crd.Spec.Names.Kind) {
			return version.Schema.OpenAPIV3Schema, nil
		}
	}
	return nil, err
}
