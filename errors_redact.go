package kube

import (
	"net/http"
	"slices"
	"strings"
)

const withheld = "(the text is withheld because it may quote a secret)"

func holdsSecrets(k Kind) bool { return k.is(Secrets) || k.is(TokenReviews) }

// redact takes secrets out of an error. A proxy may echo our credentials, and
// the server or an admission policy may quote a Secret in any encoding, even
// values that we never sent. So text about a Secret passes only in forms that
// are known to hold no value.
func (r *request) redact(e *StatusError) {
	e.Message = r.withoutCredentials(e.Message)
	for i := range e.Causes {
		e.Causes[i].Message = r.withoutCredentials(e.Causes[i].Message)
	}
	if !r.secret || r.method == http.MethodGet && e.Code != http.StatusInternalServerError || quotesNoValue(e) {
		return
	}
	var parts []string
	who, _, denied := strings.Cut(e.Message, " denied ")
	if denied = denied && isAdmission(who); denied {
		parts = append(parts, who+" denied the request")
	} else {
		parts = fieldProblems(e.Message)
	}
	for i, cause := range e.Causes {
		if !causeQuotesNoValue(cause, denied) {
			e.Causes[i].Message = cause.Reason
		}
		if cause.Field != "" {
			parts = append(parts, cause.Field+": "+e.Causes[i].Message)
		}
	}
	e.Message = strings.Join(append(parts, withheld), "; ")
}

// causeQuotesNoValue trusts the server's own validation of metadata, which quotes
// names, keys and labels, but no annotation's value. An admission webhook may quote anything.
func causeQuotesNoValue(cause StatusCause, fromAdmission bool) bool {
	switch cause.Reason {
	case "FieldValueRequired", "FieldValueForbidden", "FieldValueTooLong", "FieldManagerConflict", "NamespaceTerminating":
		return !fromAdmission
	}
	return strings.HasPrefix(cause.Field, "metadata.") && !fromAdmission
}

// fieldProblems picks the paths of misspelt and mistyped fields out of a message
// from the server's decoder.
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

func isAdmission(message string) bool {
	return strings.HasPrefix(message, "admission webhook ") || strings.Contains(message, "ValidatingAdmissionPolicy '")
}

func quotesNoValue(e *StatusError) bool {
	switch e.Code {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests:
		return !isAdmission(e.Message)
	case http.StatusBadRequest: // these are about the metadata or a selector
		return slices.ContainsFunc([]string{"the name of the object (", "the namespace of the ", "field label not supported: "},
			func(start string) bool { return strings.HasPrefix(e.Message, start) })
	case http.StatusForbidden:
		return !isAdmission(e.Message) &&
			(strings.Contains(e.Message, " is forbidden: User ") || strings.Contains(e.Message, " is forbidden: exceeded quota"))
	}
	return isShuttingDown(e)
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
