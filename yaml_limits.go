package kube

import "fmt"

// yamlLimits bounds a whole text, with its aliases expanded.
type yamlLimits struct {
	depth  int // of nested collections
	values int
	bytes  int // of all scalars
}

// Aliases have lower limits of their own, so that a small text cannot take much memory.
const (
	maxAliasedValues = 1_000_000
	maxAliasedBytes  = 64 << 20
)

func (p *yamlParser) spend(w weight) {
	p.spent = weight{p.spent.nodes + w.nodes, p.spent.bytes + w.bytes}
	if p.spent.nodes > p.limits.values || p.spent.bytes > p.limits.bytes {
		p.fail(fmt.Sprintf("more than %d values or %d MiB, with aliases expanded", p.limits.values, p.limits.bytes>>20))
	}
}

func (p *yamlParser) spendOnAlias(w weight) {
	p.spend(w)
	p.aliased = weight{p.aliased.nodes + w.nodes, p.aliased.bytes + w.bytes}
	if p.aliased.nodes > maxAliasedValues || p.aliased.bytes > maxAliasedBytes {
		p.fail(fmt.Sprintf("aliases add more than %d values or %d MiB", maxAliasedValues, maxAliasedBytes>>20))
	}
}
