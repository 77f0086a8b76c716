package recipes

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kube/kube"
)

type tokenReview struct {
	Status struct {
		Authenticated bool     `json:"authenticated"`
		Audiences     []string `json:"audiences"`
		User          struct {
			Username string `json:"username"`
		} `json:"user"`
	} `json:"status,omitzero"`
	Spec kube.Object `json:"spec"`
}

// Authenticate calls next for requests whose token was issued for audience.
func Authenticate(c *kube.Client, audience string, next func(w http.ResponseWriter, req *http.Request, user string)) http.HandlerFunc {
	reviews := kube.For[tokenReview](c, kube.TokenReviews)
	return func(w http.ResponseWriter, req *http.Request) {
		token, ok := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer ")
		if !ok || token == "" || !utf8.ValidString(token) {
			http.Error(w, "no token", http.StatusUnauthorized)
			return
		}
		review, err := reviews.Create(req.Context(), tokenReview{Spec: kube.Object{"token": token, "audiences": []string{audience}}})
		switch {
		case err != nil:
			slog.Error("reviewing a token", "error", err)
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		case !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, audience):
			http.Error(w, "invalid token", http.StatusUnauthorized)
		default:
			next(w, req, review.Status.User.Username)
		}
	}
}
