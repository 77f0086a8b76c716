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

func (p *yamlParser) count(size yamlSize) {
	p.total = yamlSize{p.total.values + size.values, p.total.bytes + size.bytes}
	if p.total.values > p.limits.values || p.total.bytes > p.limits.bytes {
		p.fail(fmt.Sprintf("more than %d values or %d MiB, with aliases expanded", p.limits.values, p.limits.bytes>>20))
	}
}

func (p *yamlParser) countAlias(size yamlSize) {
	p.count(size)
	p.aliased = yamlSize{p.aliased.values + size.values, p.aliased.bytes + size.bytes}
	if p.aliased.values > maxAliasedValues || p.aliased.bytes > maxAliasedBytes {
		p.fail(fmt.Sprintf("aliases add more than %d values or %d MiB", maxAliasedValues, maxAliasedBytes>>20))
	}
}
