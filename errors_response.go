package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// responseError turns a failed response into an error, and closes it.
func (r *request) responseError(resp *http.Response) *StatusError {
	resp.Body = cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
	defer drain(resp.Body)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 8<<20)) // the status code stands even if the body breaks off
	e := r.parseStatus(resp.StatusCode, body)
	if location, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		e.Message = "refusing to follow a redirect to " + location.Scheme + "://" + location.Host + location.Path
	}
	after := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 31); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(after); err == nil {
		e.RetryAfter = max(0, time.Until(date))
	}
	return e
}

// A status is the body of the server's errors.
type status struct {
	Code            int
	Kind, Status    string
	Reason, Message string
	Details         *struct {
		Name, Group, Kind string
		Causes            []StatusCause
		RetryAfterSeconds int32
	}
}

// parseStatus reads a Status, or whatever was sent in its place. Code is 0 for
// an error inside a watch, whose code only the Status gives.
func (r *request) parseStatus(code int, body []byte) *StatusError {
	var s status
	isStatus := json.Unmarshal(body, &s) == nil && s.Reason+s.Message != ""
	e := &StatusError{Method: r.method, Path: r.path, Code: cmp.Or(code, s.Code), Reason: s.Reason, Message: s.Message}
	if !isStatus {
		e.Message, e.notServed = string(body), true
		r.redact(e)
		e.Message = summarize(e.Message)
		return e
	}
	if s.Details != nil {
		e.Causes, e.RetryAfter = s.Details.Causes, time.Duration(s.Details.RetryAfterSeconds)*time.Second
	}
	e.missing, e.notServed = r.classifyNotFound(s)
	e.invalid = strings.HasPrefix(s.Message, "failed to create typed patch object") || strings.Contains(s.Message, "illegal base64 data")
	r.redact(e)
	return e
}

// failureIn returns the error in the body of a successful response, if that is a
// Status of failure. Some gateways answer everything with 200.
func (r *request) failureIn(body []byte) error {
	var s status
	if !bytes.Contains(body, []byte(`"Failure"`)) || json.Unmarshal(body, &s) != nil || s.Kind != "Status" || s.Status != "Failure" {
		return nil
	}
	return r.parseStatus(cmp.Or(s.Code, http.StatusInternalServerError), body)
}

// summarize makes one short line of a page of text or HTML.
func summarize(page string) string {
	if strings.HasPrefix(strings.TrimSpace(page), "<") {
		pieces := strings.Split(page, "<")
		for i, piece := range pieces {
			_, pieces[i], _ = strings.Cut(piece, ">")
		}
		page = strings.Join(pieces, " ")
	}
	page = strings.Join(strings.Fields(page), " ")
	if len(page) > 300 {
		page = page[:300] + "..."
	}
	return printable(page)
}

// CheckResponse returns nil for a response of [Client.Do] with a 2xx status, and
// leaves its body alone. For any other status it reads and closes the body, and
// returns a [*StatusError], without the secrets that the body may quote.
func CheckResponse(resp *http.Response) error {
	switch {
	case resp == nil:
		return errors.New("kube: CheckResponse needs a response")
	case resp.StatusCode/100 == 2:
		return nil
	}
	if resp.StatusCode == http.StatusSwitchingProtocols && resp.Body != nil { // its body is a connection, with no end
		_ = resp.Body.Close()
		resp.Body = nil
	}
	return requestOf(resp).responseError(resp)
}

type requestKey struct{}

// requestOf returns what Do knew of the request, such as the credentials to keep out
// of an error. For a response from elsewhere it assumes that the body may quote a secret.
func requestOf(resp *http.Response) *request {
	if resp.Request == nil || resp.Request.URL == nil {
		return &request{secret: true}
	}
	if r, ok := resp.Request.Context().Value(requestKey{}).(*request); ok {
		return r
	}
	return rawRequest(resp.Request)
}
