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

// writeTarget returns what an attempt writes to, and false if it can store nothing.
func writeTarget(a hookedAttempt) (Ref, bool) {
	if !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, a.req.Method) {
		return Ref{}, false
	}
	ref, err := ParsePath(a.path)
	storesNothing := slices.Contains([]string{"attach", "exec", "portforward", "proxy", "token"}, ref.Subresource)
	return ref, err == nil && !storesNothing && !isDryRun(a.req, ref)
}

// sendWrite sends an attempt that writes to ref, and returns what it did or may have
// done. If a write to a collection gets no answer, it is taken to be about likelyName.
func (s *store) sendWrite(a hookedAttempt, ref Ref, likelyName string) (resp *http.Response, writes []*write, err error) {
	w := write{
		server: a.client.server.String(), kind: ref.Kind, key: Key{ref.Namespace, cmp.Or(ref.Name, likelyName)},
		statusOnly: ref.Subresource == "status",
	}
	if ref.Name != "" && s.mayHave(&w) {
		w.before = s.entry(w.key)
	} else if ref.Name == "" {
		w.reached = s.view(w.key).progress
	}
	switch resp, err = a.send(); {
	case err == nil && resp.StatusCode/100 == 2:
		writes = s.readWrites(w, a.req.Method, ref, peekBody(resp))
	case err == nil && resp.StatusCode >= 500, err != nil && !mayRetry(a.req.Method, err):
		writes = []*write{&w} // it may have been carried out
	}
	for _, w := range writes {
		w.at = time.Now()
	}
	return resp, writes, err
}

// isDryRun also reads the DeleteOptions in the body of a deletion or an eviction.
func isDryRun(req *http.Request, ref Ref) bool {
	var options struct {
		DryRun        []string
		DeleteOptions struct{ DryRun []string }
	}
	inQuery := req.URL.Query().Has("dryRun")
	if req.GetBody != nil && (req.Method == http.MethodDelete || ref.Subresource == "eviction") {
		if body, err := req.GetBody(); err == nil {
			defer drain(body)
			// With a body, a deletion ignores its query.
			if json.NewDecoder(body).Decode(&options) == nil && req.Method == http.MethodDelete {
				inQuery = false
			}
		}
	}
	return inQuery || len(options.DryRun)+len(options.DeleteOptions.DryRun) > 0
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
			writes = append(writes, &write{server: w.server, kind: w.kind, key: Key{ref.Namespace, item.Metadata.Name}, uid: item.Metadata.UID, effect: effectDeleting})
		}
		return writes
	case deletes && meta.DeletionTimestamp == "" || answer.endsDeletion(ref.Kind):
		w.effect, w.uid = effectDeleted, cmp.Or(meta.UID, answer.Details.UID, w.uid)
	case ref.Subresource == "eviction" && w.before != nil:
		w.effect = effectDeleting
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
