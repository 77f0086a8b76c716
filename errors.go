package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file turns a failed response into a StatusError. It reads the Status, works out what
// a 404 is about, and removes secrets from the text.
//
// The server gives many failures no reason, so some of this code matches its messages. The
// cited sources apply to every version of Kubernetes from 1.29 on, unless a comment says otherwise.

// Values for [errors.Is]. A [*StatusError] matches by its status code, even
// if a proxy sent the response as text or HTML.
var (
	ErrInvalid          = errors.New("kube: invalid request")              // 400 or 422, or an Apply that does not fit the schema
	ErrUnauthorized     = errors.New("kube: unauthorized")                 // 401
	ErrForbidden        = errors.New("kube: forbidden")                    // 403, other than ErrDisruptionBudget
	ErrNotFound         = errors.New("kube: not found")                    // any 404
	ErrNotServed        = errors.New("kube: not served")                   // a 404 for the kind or path, not for one object
	ErrAlreadyExists    = errors.New("kube: already exists")               // 409: the name is taken
	ErrConflict         = errors.New("kube: conflict")                     // 409: a stale version, another UID, another manager's field
	ErrExpired          = errors.New("kube: version expired")              // 410
	ErrThrottled        = errors.New("kube: too many requests")            // 429, other than ErrDisruptionBudget
	ErrDisruptionBudget = errors.New("kube: refused by disruption budget") // 429 or 403 from Evict; retry later
	ErrUnavailable      = errors.New("kube: server unavailable")           // 502 or 503
	ErrTimeout          = errors.New("kube: timeout")                      // 408, 504, or one of Timeouts
)

// StatusError is an error response from the server, or from a proxy in front of it. The Error
// method shortens long invalid values, and returns at most 2,000 bytes. The fields are not shortened.
type StatusError struct {
	Method, Path string
	Code         int    // the HTTP status
	Reason       string // such as "AlreadyExists"; may be empty
	Message      string
	Causes       []StatusCause
	RetryAfter   time.Duration // how long the server asked us to wait, if at all

	missing   bool // a 404 about the object that was asked for
	notServed bool // a 404 about the kind or the path
	invalid   bool // a 500 that is the fault of the request
	etcdBusy  bool // a 500 for a temporary state of etcd, such as an election
	fromProxy bool // a refused upgrade that seems to come from neither the API server nor the node
	quotaRace bool // a 409 from quota admission, which comes before anything is stored
}

// StatusCause is one of the reasons for a refusal, such as an invalid field, or
// a conflict with another field manager, whose name is in Message.
type StatusCause struct {
	Reason  string `json:"reason"`
	Field   string `json:"field"`
	Message string `json:"message"`
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("kube: %s %s: %d %s", e.Method, e.Path, e.Code, cmp.Or(e.Reason, http.StatusText(e.Code)))
	// The server's message for an unknown field in a patch starts with the whole object. See
	// applyPatchToCurrentObject in pkg/endpoints/handlers/patch.go in k8s.io/apiserver.
	if cause := e.Message[max(0, strings.LastIndex(e.Message, "strict decoding error: ")):]; cause != "" {
		text += ": " + abridgeValues(cause)
	}
	for _, cause := range e.Causes {
		if cause.Reason == "DisruptionBudget" && !strings.Contains(text, cause.Message) {
			text += " " + cause.Message // only the cause names the budget
		}
	}
	return printable(shorten(text))
}

// Is reports whether the error matches one of the package's Err values.
func (e *StatusError) Is(target error) bool {
	if isBudgetRefusal(e) {
		return target == ErrDisruptionBudget
	}
	switch e.Code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return target == ErrInvalid
	case http.StatusInternalServerError:
		return target == ErrInvalid && e.invalid
	case http.StatusUnauthorized:
		return target == ErrUnauthorized
	case http.StatusForbidden:
		return target == ErrForbidden
	case http.StatusNotFound:
		return target == ErrNotFound || target == ErrNotServed && e.notServed
	case http.StatusConflict:
		if e.Reason == "AlreadyExists" {
			return target == ErrAlreadyExists
		}
		return target == ErrConflict
	case http.StatusGone:
		return target == ErrExpired
	case http.StatusTooManyRequests:
		return target == ErrThrottled
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return target == ErrUnavailable
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return target == ErrTimeout
	}
	return false
}

// CheckResponse returns nil for a response of [Client.Do] with a 2xx status, and
// leaves its body alone. For any other status it reads and closes the body, and
// returns a [*StatusError], without the secrets that the body may quote.
func CheckResponse(resp *http.Response) error {
	if resp.StatusCode/100 == 2 {
		return nil
	}
	if resp.StatusCode == http.StatusSwitchingProtocols && resp.Body != nil { // its body is a connection, with no end
		_ = resp.Body.Close()
		resp.Body = nil
	}
	return requestOf(resp).responseError(resp)
}

// statusOf returns the StatusError in err, or else an empty one.
func statusOf(err error) *StatusError {
	status := &StatusError{}
	errors.As(err, &status)
	return status
}

func hasCause(err error, reason string) bool {
	return slices.ContainsFunc(statusOf(err).Causes, func(c StatusCause) bool { return c.Reason == reason })
}

// isBudgetRefusal reports whether a PodDisruptionBudget refused an eviction. A budget with too many
// pending evictions gives a 403, which has no cause before Kubernetes 1.37. See checkAndDecrement
// in pkg/registry/core/pod/storage/eviction.go.
func isBudgetRefusal(e *StatusError) bool {
	return hasCause(e, "DisruptionBudget") || e.Code == http.StatusForbidden && strings.HasPrefix(e.Message, `poddisruptionbudget.policy "`)
}

const maxErrorLength = 2000 // bytes

// shorten cuts the middle out of a long message, since its end often has the cause.
func shorten(text string) string {
	if len(text) <= maxErrorLength {
		return text
	}
	const gap = " [...] "
	keep := (maxErrorLength - len(gap)) / 2
	return strings.ToValidUTF8(text[:keep]+gap+text[len(text)-keep:], "")
}

// abridgeValues cuts the long values in a message of the server's validation, which has
// the form "field: Invalid value: VALUE: cause". The value can be the whole object. See
// pkg/util/validation/field/errors.go in k8s.io/apimachinery.
func abridgeValues(message string) string {
	const label, longest, kept = "Invalid value: ", 200, 40
	var abridged strings.Builder
	for {
		before, rest, _ := strings.Cut(message, label)
		value, ok := leadingValue(rest)
		if !ok {
			return abridged.String() + message
		}
		message = rest[len(value):]
		if len(value) > longest {
			value = strings.ToValidUTF8(value[:kept], "") + "[...]"
		}
		abridged.WriteString(before + label + value)
	}
}

// leadingValue returns the value, in JSON or Go syntax, that text starts with, if more text follows.
func leadingValue(text string) (value string, ok bool) {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			quoted, err := strconv.QuotedPrefix(text[i:])
			if err != nil {
				return "", false
			}
			i += len(quoted) - 1
		case '{', '[', '(':
			depth++
		case '}', ']', ')':
			depth--
		case ':', ',', ' ':
			if depth == 0 {
				return text[:i], true
			}
		}
	}
	return "", false
}

// shortened bounds the message of an error that may quote text of any length.
func shortened(err error) error {
	if len(err.Error()) <= maxErrorLength {
		return err
	}
	return longError{err}
}

type longError struct{ error }

func (e longError) Error() string { return shorten(e.error.Error()) }
func (e longError) Unwrap() error { return e.error }

// responseError turns a failed response into an error, and closes it.
func (r *request) responseError(resp *http.Response) *StatusError {
	resp.Body = cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
	defer drain(resp.Body)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 8<<20)) // the status code stands even if the body breaks off
	e := r.parseStatus(resp.StatusCode, body)
	if kind := r.ref.Kind; e.Is(ErrNotServed) && kind.Plural != "" && !kind.isBuiltIn() {
		e.Message += "; is the kind installed, and are the Group, Version, Plural and Namespaced of its Kind right?"
	}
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

// parseStatus reads a Status, or whatever was sent in its place. For an error
// inside a watch, code is 0 and the Status supplies it.
func (r *request) parseStatus(code int, body []byte) *StatusError {
	var s status
	isStatus := json.Unmarshal(body, &s) == nil && s.Reason+s.Message != ""
	e := &StatusError{Method: r.method, Path: r.path, Code: cmp.Or(code, s.Code), Reason: s.Reason, Message: s.Message}
	if !isStatus {
		e.Message, e.notServed = string(body), true
		r.redact(e)
		e.Message = summarize(e.Message)
		r.explainNodeNotFound(e, s)
		return e
	}
	if s.Details != nil {
		e.Causes, e.RetryAfter = s.Details.Causes, time.Duration(s.Details.RetryAfterSeconds)*time.Second
	}
	e.missing, e.notServed = r.classifyNotFound(s)
	r.explainNodeNotFound(e, s)
	e.quotaRace = r.isQuotaRace(s)
	e.etcdBusy = e.Code == http.StatusInternalServerError && isPassingEtcdError(s.Message)
	e.invalid = isMalformedApply(s.Message)
	r.redact(e)
	return e
}

// isQuotaRace reports whether quota admission failed on a conflict while it updated a ResourceQuota.
// See checkQuotas in pkg/admission/plugin/resourcequota/controller.go in k8s.io/apiserver.
func (r *request) isQuotaRace(s status) bool {
	aboutAQuota := s.Details != nil && s.Details.Kind == ResourceQuotas.Plural
	return s.Reason == "Conflict" && aboutAQuota && r.ref.Kind.Plural != ResourceQuotas.Plural
}

// isPassingEtcdError recognises etcd's temporary errors (api/v3rpc/rpctypes/error.go), which the server
// forwards unchanged. See InterpretUpdateError in pkg/storage/errors/storage.go in k8s.io/apiserver.
func isPassingEtcdError(message string) bool {
	return slices.ContainsFunc([]string{
		"etcdserver: leader changed", "etcdserver: no leader", "etcdserver: request timed out",
		"etcdserver: server stopped", "etcdserver: too many requests", "rpc error: code = Unavailable",
	}, func(text string) bool { return strings.Contains(message, text) })
}

// isMalformedApply recognises an applied object that does not fit its kind, which is a bare 500.
// See Apply in pkg/util/managedfields/internal/structuredmerge.go in k8s.io/apimachinery.
func isMalformedApply(message string) bool {
	return strings.HasPrefix(message, "failed to create typed patch object") || strings.Contains(message, "illegal base64 data")
}

// failureIn returns the error in the body of a successful response, if that is a
// Status of failure. Some gateways respond to everything with 200.
func (r *request) failureIn(body []byte) error {
	var s status
	if !bytes.Contains(body, []byte(`"Failure"`)) { // so nearly all responses need no decoding
		return nil
	}
	if json.Unmarshal(body, &s) != nil || s.Kind != "Status" || s.Status != "Failure" {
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

// isMissing reports whether the server said that the requested object does not
// exist. A 404 can also be about a kind, a proxy's cluster or a disruption budget.
func isMissing(err error) bool {
	status := statusOf(err)
	return status.Code == http.StatusNotFound && status.missing
}

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

// classifyNotFound says what a 404 with this Status is about. The forms are those of NewNotFound
// and NewGenericServerResponse in pkg/api/errors/errors.go in k8s.io/apimachinery.
func (r *request) classifyNotFound(s status) (missing, notServed bool) {
	ref, unknownPath := r.ref, strings.HasPrefix(s.Message, "the server could not find")
	if s.Details == nil { // some aggregated servers send only the usual message
		resource, named := strings.CutSuffix(s.Message, " "+strconv.Quote(ref.Name)+" not found")
		plural, group, _ := strings.Cut(resource, ".")
		return named && ref.isKind(group, plural), s.Reason != "NotFound" || unknownPath
	}
	switch details := s.Details; {
	case details.Name == "" || unknownPath:
		return false, true
	case details.Kind == Namespaces.Plural && details.Name == ref.Namespace:
		return true, false
	case details.Name != ref.Name:
		return false, false
	}
	// An aggregated server may serve its kind from another, and pass on that one's 404. See Get in
	// pkg/project/apiserver/registry/project/proxy/proxy.go in openshift/openshift-apiserver (4.x).
	return ref.isKind(s.Details.Group, s.Details.Kind) || !ref.Kind.isBuiltIn(), false
}

// explainNodeNotFound rewrites a 404 for a request that the server passes on to a pod's node. The
// server calls a missing node a pod (qualifiedResourceFromContext in pkg/registry/generic/registry/store.go
// in k8s.io/apiserver), and the kubelet's own 404 (pkg/kubelet/server/server.go) looks like an unknown path.
func (r *request) explainNodeNotFound(e *StatusError, s status) {
	viaNode := r.ref.Kind.is(Pods) && slices.Contains([]string{"log", "exec", "attach", "portforward"}, r.ref.Subresource)
	switch details := orZero(s.Details); {
	case e.Code != http.StatusNotFound || !viaNode || e.missing:
	case details.Kind == "pods" && details.Name != "":
		e.Message = fmt.Sprintf("the pod exists, but its node %q does not", details.Name)
	case details.Kind == "pods/log" || strings.HasSuffix(e.Message, "pod does not exist"):
		e.Message, e.notServed = "the pod exists, but the kubelet on its node does not know the pod or its container", false
	}
}

// isKind reports whether the group and kind in a Status may refer to r's kind. Either can be
// empty. The kind is usually the plural, and the Status for a scale can name another group.
func (r Ref) isKind(group, kind string) bool {
	kind, _, _ = strings.Cut(kind, "/")
	sameGroup := group == "" || group == r.Kind.Group || r.Subresource == "scale"
	sameKind := kind == "" || strings.EqualFold(kind, r.Kind.Plural) || strings.EqualFold(kind, r.Kind.Name)
	return sameGroup && sameKind
}

const withheld = "(the text is withheld because it may quote a secret)"

func holdsSecrets(k Kind) bool { return k.is(Secrets) || k.is(TokenReviews) }

// redact takes secrets out of an error. A proxy may echo our credentials, and
// the server or an admission policy may quote a Secret in any encoding, even
// values that we never sent. So a message about a Secret is kept only if its form
// is known to hold no value.
func (r *request) redact(e *StatusError) {
	e.Message = r.withoutCredentials(e.Message)
	for i := range e.Causes {
		e.Causes[i].Message = r.withoutCredentials(e.Causes[i].Message)
	}
	// A refused read has not looked at the Secret, but a read that failed with a 500 may have.
	isRefusedRead := r.method == http.MethodGet && e.Code != http.StatusInternalServerError
	if !r.secret || isRefusedRead || quotesNoValue(e) {
		return
	}
	var parts []string
	who, _, denied := strings.Cut(e.Message, " denied ")
	denied = denied && isAdmission(who)
	webhook, unreachable := strings.CutPrefix(e.Message, "Internal error occurred: failed calling webhook ")
	switch {
	case denied:
		parts = append(parts, who+" denied the request")
	case unreachable: // the text after the name may quote the webhook's response
		name, _ := strconv.QuotedPrefix(webhook)
		parts = append(parts, "failed calling webhook "+name)
	default:
		parts = fieldProblems(e.Message)
	}
	for i, cause := range e.Causes {
		switch {
		case causeQuotesNoValue(cause, denied):
		case !denied && isDockerConfig(cause.Field):
			e.Causes[i].Message = "the value is not a JSON object"
		default:
			e.Causes[i].Message = cause.Reason
		}
		if cause.Field != "" {
			parts = append(parts, cause.Field+": "+e.Causes[i].Message)
		}
	}
	e.Message = strings.Join(append(parts, withheld), "; ")
}

// causeQuotesNoValue reports whether a StatusCause is safe to show. An admission webhook may quote
// anything. The server's own validation quotes names, keys, labels and types, but no value, except that
// the JSON error for a Docker config quotes a character. See ValidateSecret in pkg/apis/core/validation/validation.go.
func causeQuotesNoValue(cause StatusCause, fromAdmission bool) bool {
	switch cause.Reason {
	case "FieldValueRequired", "FieldValueForbidden", "FieldValueTooLong", "FieldManagerConflict", "NamespaceTerminating":
		return !fromAdmission
	}
	badKey := strings.HasPrefix(cause.Field, "data[") && !isDockerConfig(cause.Field)
	return !fromAdmission && (badKey || cause.Field == "type" || strings.HasPrefix(cause.Field, "metadata."))
}

func isDockerConfig(field string) bool {
	return field == "data[.dockercfg]" || field == "data[.dockerconfigjson]"
}

// fieldProblems picks the paths of misspelt and mistyped fields out of a message
// from the server's decoders: encoding/json, its fork in sigs.k8s.io/json, and for an
// Apply, typed/validate.go in sigs.k8s.io/structured-merge-diff.
func fieldProblems(message string) (problems []string) {
	// Leave out what quotes values: a patched object before the cause, or a value after it.
	if strings.Contains(message, "Invalid value: ") {
		message = message[max(0, strings.LastIndex(message, `": `)):]
	}
	message, _, _ = strings.Cut(message, ", got ")
	if strings.Contains(message, "illegal base64 data") {
		problems = append(problems, "data: a value is not base64; stringData takes plain text")
	}
	words := append(strings.Fields(message), "", "")
	for i := range len(words) - 2 {
		first, second, third := words[i], words[i+1], words[i+2]
		var path, problem string
		switch {
		case (first == "unknown" || first == "duplicate") && second == "field" && strings.HasPrefix(third, `"`):
			path, problem = strings.Trim(third, `",`), first+" field"
		case first == "struct" && second == "field":
			path, problem = third, "wrong type"
		case strings.HasPrefix(first, ".") && second == "field" && third == "not":
			path, problem = strings.Trim(first, ".:"), "unknown field"
		case strings.HasPrefix(first, ".") && second == "expected":
			path, problem = strings.Trim(first, ".:"), "wrong type"
		}
		if path != "" && consistsOf(path, alphanumeric+"._-/[]") {
			problems = append(problems, path+": "+problem)
		}
	}
	return problems
}

// isAdmission recognises the refusals in webhook/errors/statuserror.go, policy/validating/dispatcher.go
// and policy/generic/policy_dispatcher.go (1.32 and later), under pkg/admission/plugin in k8s.io/apiserver.
func isAdmission(message string) bool {
	return strings.HasPrefix(message, "admission webhook ") || strings.Contains(message, "ValidatingAdmissionPolicy '") ||
		strings.HasPrefix(message, "policy '") || strings.HasPrefix(message, `policy "`) // a MutatingAdmissionPolicy
}

// quotesNoValue reports whether a message has one of the server's fixed forms that quote no value.
// The forms are under pkg/endpoints/handlers and pkg/admission/plugin in k8s.io/apiserver, and in
// pkg/apis/core/v1/conversion.go and plugin/pkg/admission/gc/gc_admission.go in Kubernetes.
func quotesNoValue(e *StatusError) bool {
	if isAdmission(e.Message) {
		return false
	}
	switch e.Code {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusForbidden:
		_, reason, _ := strings.Cut(e.Message, " is forbidden: ")
		return hasAnyPrefix(reason, "User ", "exceeded quota", "status unknown for quota", "insufficient quota",
			"cannot set blockOwnerDeletion", "cannot set an ownerRef", "unable to create new content in namespace")
	}
	return isShuttingDown(e) || hasAnyPrefix(e.Message, "the name of the object (", "the namespace of the ",
		"field label not supported: ", "Request entity too large: ", "Timeout: request did not complete", "etcdserver: ")
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func (r *request) withoutCredentials(text string) string {
	for _, secret := range r.credentials {
		// A very short token also occurs in ordinary words, where replacing it would reveal it.
		if len(secret) >= 6 {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}

// warning returns the text of a Warning header, fit for a log.
func (r *request) warning(header string) string {
	if _, quoted, ok := strings.Cut(header, ` "`); ok {
		header = strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(strings.TrimSuffix(quoted, `"`))
	}
	if r.secret && !strings.HasPrefix(header, "unknown field ") {
		return withheld
	}
	return shorten(r.withoutCredentials(header))
}

// printable removes control characters, with which a server's text could control a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) || r == '\n' || r == '\t' {
			return r
		}
		return -1
	}, text)
}
