package main

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/kube/kube/examples/recipes"
	"k8s.io/apimachinery/pkg/api/resource"
)

func exactValue(q resource.Quantity) *big.Rat {
	value, _ := new(big.Rat).SetString(q.AsDec().String())
	return value
}

// The recipe reads each text as apimachinery does, and also the form in which a server would return it.
func TestQuantityRecipe(t *testing.T) {
	for _, sign := range []string{"", "+", "-"} {
		for number := range strings.FieldsSeq("0 1 010 500 1. .5 1.5 0.1 0.000000001 1023.999 9007199254740993 9223372036854775808") {
			for _, suffix := range strings.Split(",n,u,m,k,M,G,T,P,E,Ki,Mi,Gi,Ti,Pi,Ei,e0,e3,E3,e+06,E-3,e-9,e30", ",") {
				text := sign + number + suffix
				peer := resource.MustParse(text)
				want := exactValue(peer)
				got, err := recipes.ParseQuantity(text)
				if err != nil {
					t.Fatalf("%s: got error %v, want %v", text, err, want)
				}
				// apimachinery rounds up to a whole number of nanos, and caps a binary quantity.
				rounded := !new(big.Rat).Mul(got, big.NewRat(1e9, 1)).IsInt()
				capped := strings.HasSuffix(suffix, "i") && new(big.Rat).Abs(got).Cmp(big.NewRat(math.MaxInt64, 1)) > 0
				if !rounded && !capped && got.Cmp(want) != 0 {
					t.Errorf("%s: got %v, want %v", text, got, want)
				}
				served := peer.String()
				want = exactValue(resource.MustParse(served))
				if got, err := recipes.ParseQuantity(served); err != nil || got.Cmp(want) != 0 {
					t.Errorf("%s, served as %s: got %v and error %v, want %v", text, served, got, err, want)
				}
			}
		}
	}
}

func TestQuantityRecipeRefusesWhatApimachineryDoes(t *testing.T) {
	for text := range strings.SplitSeq("|1K|1ki|1mi|1GB|1 Gi| 1|1\n|1,5|1.2.3|1/2|0x10|1_000|1e|1e1.5|1e3Ki|--1|NaN|Inf", "|") {
		_, peerErr := resource.ParseQuantity(text)
		if got, err := recipes.ParseQuantity(text); err == nil || peerErr == nil {
			t.Errorf("%q: got %v and error %v, and from apimachinery the error %v; want two errors", text, got, err, peerErr)
		}
	}
	// apimachinery takes a missing number for zero, and has no limit on the exponent.
	for _, text := range []string{"Gi", ".", "-", "1e999999999"} {
		if got, err := recipes.ParseQuantity(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}
