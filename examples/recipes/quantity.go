package recipes

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// A quantity is a decimal number, and then an exponent or a suffix, or neither.
var quantity = regexp.MustCompile(`^[+-]?[\d.]+(?:[eE][+-]?\d{1,3}|([numkMGTPE]|[KMGTPE]i))?$`)

var multipliers = map[string]*big.Rat{
	"n": big.NewRat(1, 1e9), "u": big.NewRat(1, 1e6), "m": big.NewRat(1, 1e3), "": big.NewRat(1, 1),
	"k": big.NewRat(1e3, 1), "M": big.NewRat(1e6, 1), "G": big.NewRat(1e9, 1),
	"T": big.NewRat(1e12, 1), "P": big.NewRat(1e15, 1), "E": big.NewRat(1e18, 1),
	"Ki": big.NewRat(1<<10, 1), "Mi": big.NewRat(1<<20, 1), "Gi": big.NewRat(1<<30, 1),
	"Ti": big.NewRat(1<<40, 1), "Pi": big.NewRat(1<<50, 1), "Ei": big.NewRat(1<<60, 1),
}

// ParseQuantity returns the exact value of a quantity, such as 1/2 for "500m".
func ParseQuantity(text string) (*big.Rat, error) {
	if match := quantity.FindStringSubmatch(text); match != nil {
		suffix := match[1]
		if value, ok := new(big.Rat).SetString(strings.TrimSuffix(text, suffix)); ok {
			return value.Mul(value, multipliers[suffix]), nil
		}
	}
	return nil, fmt.Errorf("%q is not a quantity, such as 500m or 1Gi", text)
}
