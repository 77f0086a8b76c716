package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Values for [errors.Is]. Those with a status code match a [*StatusError], also
// when a proxy sent it as text or HTML.
var (
	ErrInvalid          = errors.New("kube: invalid request")              // 400 or 422, or an Apply that does not fit the schema
	ErrUnauthorized     = errors.New("kube: unauthorized")                 // 401
	ErrForbidden        = errors.New("kube: forbidden")                    // 403
	ErrNotFound         = errors.New("kube: not found")                    // any 404
	ErrNotServed        = errors.New("kube: not served")                   // a 404 for the kind or path, not for one object
	ErrAlreadyExists    = errors.New("kube: already exists")               // 409: the name is taken
	ErrConflict         = errors.New("kube: conflict")                     // 409: a stale version, another UID, another manager's field
	ErrExpired          = errors.New("kube: version expired")              // 410
	ErrThrottled        = errors.New("kube: too many requests")            // 429, other than ErrDisruptionBudget
	ErrDisruptionBudget = errors.New("kube: refused by disruption budget") // 429 from Evict
	ErrUnavailable      = errors.New("kube: server unavailable")           // 502 or 503
	ErrTimeout          = errors.New("kube: timeout")                      // 408, 504, or one of Timeouts
)

// StatusError is a request that the server, or a proxy in front of it, refused. The text
// of Error is cut to 2,000 bytes; the fields are whole.
type StatusError struct {
	Method, Path string
	Code         int    // the HTTP status
	Reason       string // such as "AlreadyExists"; may be empty
	Message      string
	Causes       []StatusCause
	RetryAfter   time.Duration // how long the server asked us to wait, if at all

	missing   bool // a 404 about the very object that was asked for
	notServed bool // a 404 about the kind or the path
	invalid   bool // a 500 that is the fault of the request
}

// StatusCause is one of the reasons for a refusal, such as an invalid field, or
// a field of another manager and that manager's name.
type StatusCause struct {
	Reason  string `json:"reason"`
	Field   string `json:"field"`
	Message string `json:"message"`
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("kube: %s %s: %d %s", e.Method, e.Path, e.Code, cmp.Or(e.Reason, http.StatusText(e.Code)))
	if e.Message != "" {
		text += ": " + e.Message
	}
	return printable(shorten(text))
}

// Is reports whether the error matches one of the package's Err values.
func (e *StatusError) Is(target error) bool {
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
		if hasCause(e, "DisruptionBudget") {
			return target == ErrDisruptionBudget
		}
		return target == ErrThrottled
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return target == ErrUnavailable
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return target == ErrTimeout
	}
	return false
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
