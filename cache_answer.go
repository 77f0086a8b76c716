package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"
)

// A writeRequest is what an attempt asks the server to store.
type writeRequest struct {
	Ref
	gracePeriod *int64 // of a deletion, if it names one
}

// parseWrite returns false if the attempt can store nothing.
func parseWrite(a hookedAttempt) (writeRequest, bool) {
	if !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, a.req.Method) {
		return writeRequest{}, false
	}
	ref, err := ParsePath(a.path)
	if err != nil || slices.Contains([]string{"attach", "exec", "portforward", "proxy", "token"}, ref.Subresource) {
		return writeRequest{}, false
	}
	var body struct {
		deleteOptions                       // of a deletion
		DeleteOptions deleteOptions         // of an eviction
		Metadata      struct{ Name string } // of a binding
	}
	dryRun := a.req.URL.Query().Has("dryRun")
	switch {
	case a.req.Method == http.MethodDelete && decodeBody(a.req, &body): // with a body, a deletion ignores its query
		return writeRequest{ref, body.GracePeriodSeconds}, len(body.DryRun) == 0
	case ref.Subresource == "eviction" && decodeBody(a.req, &body):
		return writeRequest{ref, body.DeleteOptions.GracePeriodSeconds}, !dryRun && len(body.DeleteOptions.DryRun) == 0
	case ref.Kind.is(Bindings) && decodeBody(a.req, &body):
		ref = Ref{Pods, ref.Namespace, body.Metadata.Name, "binding"}
	}
	return writeRequest{Ref: ref}, !dryRun
}

type deleteOptions struct {
	DryRun             []string
	GracePeriodSeconds *int64
}

// decodeBody decodes a copy of the request's body, and reports whether it could.
func decodeBody(req *http.Request, into any) bool {
	if req.GetBody == nil {
		return false
	}
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer drain(body)
	return json.NewDecoder(body).Decode(into) == nil
}

// sendWrite sends an attempt, and returns what it did or may have done. If a write to
// a collection gets no answer, it is taken to be about likelyName.
func (s *store) sendWrite(a hookedAttempt, to writeRequest, likelyName string) (resp *http.Response, writes []*write, err error) {
	w := write{
		server: a.client.server.String(), kind: to.Kind, key: Key{to.Namespace, cmp.Or(to.Name, likelyName)},
		statusOnly: to.Subresource == "status", gracePeriod: to.gracePeriod,
	}
	if to.Name != "" && s.mayHave(&w) {
		w.before = s.entry(w.key)
	} else if to.Name == "" {
		w.reached = s.view(w.key).progress
	}
	switch resp, err = a.send(); {
	case err == nil && resp.StatusCode/100 == 2:
		writes = s.readWrites(w, a.req.Method, to.Ref, peekBody(resp))
	case err == nil && resp.StatusCode >= 500, err != nil && !mayRetry(a.req.Method, err):
		writes = []*write{&w} // it may have been carried out
	}
	for _, w := range writes {
		w.at = time.Now()
	}
	return resp, writes, err
}

// peekBody reads a response's body, and leaves the same bytes and the same error
// for the caller to read.
func peekBody(resp *http.Response) []byte {
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxObjectSize))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), rest), resp.Body}
	return body
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// A writeAnswer is an object, a Scale, a Status, or the list that DeleteAll gets.
type writeAnswer struct {
	Metadata struct {
		Name, UID, ResourceVersion, DeletionTimestamp string
		DeletionGracePeriodSeconds                    int64
		Finalizers                                    []string
	}
	Spec    struct{ Finalizers []string } // of a Namespace
	Details struct{ UID string }          // of a Status
	Items   []writeAnswer
}

// readWrites completes w from a successful answer. It may give several writes, or none.
func (s *store) readWrites(w write, method string, ref Ref, body []byte) (writes []*write) {
	var answer writeAnswer
	_ = json.Unmarshal(body, &answer) // it skips a custom resource's fields of another type
	meta, deletes := answer.Metadata, method == http.MethodDelete
	if w.before != nil {
		w.uid = w.before.uid
	}
	switch {
	case !json.Valid(body):
	case deletes && ref.Name == "":
		for _, item := range answer.Items {
			one := w
			one.effect, one.key.Name, one.uid = effectDeleting, item.Metadata.Name, item.Metadata.UID
			writes = append(writes, &one)
		}
		return writes
	case deletes && meta.DeletionTimestamp == "" || answer.endsDeletion(ref.Kind):
		w.effect, w.uid = effectDeleted, cmp.Or(meta.UID, answer.Details.UID, w.uid)
	case ref.Subresource == "eviction":
		w.effect, w.alsoModifies = effectDeleting, true // it sets a condition first
	case ref.Subresource == "binding":
		w.alsoModifies = true
	case meta.ResourceVersion != "" && meta.Name == cmp.Or(ref.Name, meta.Name):
		w.effect, w.key.Name, w.uid, w.version = effectStored, meta.Name, meta.UID, meta.ResourceVersion
		w.selected = ref.Kind.is(s.source.kind) && ref.Subresource != "scale" && s.serverSelects(body)
	}
	return []*write{&w}
}

// endsDeletion reports whether nothing keeps the object any more. The server has then
// removed it, though it answers with the object at its old version.
func (a writeAnswer) endsDeletion(kind Kind) bool {
	meta := a.Metadata
	return meta.DeletionTimestamp != "" && meta.DeletionGracePeriodSeconds == 0 && len(meta.Finalizers) == 0 &&
		(!kind.is(Namespaces) || len(a.Spec.Finalizers) == 0)
}
