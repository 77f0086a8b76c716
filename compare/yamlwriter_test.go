package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"
)

type mapping = map[string]any

// A yamlWriter spells a tree in a random mix of styles. It is careless on purpose:
// text that it leaves unquoted may be a number to YAML, or no YAML at all.
type yamlWriter struct {
	*rand.Rand
	anchors map[string]string // by the scalar that they name
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func spell(t *testing.T, r *rand.Rand, tree mapping) []byte {
	text := string(must(json.MarshalIndent(tree, "", pick(r, "", "  ", "\t")))(t))
	if r.IntN(8) > 0 {
		w := yamlWriter{r, map[string]string{}}
		text = pick(r, "", "---", "# note\n", "%YAML 1.1\n--- # note\n") + w.block(tree, "") + pick(r, "", "\n", "\n\n", "\n...\n", "\n---\nkind: Other\n")
	}
	if r.IntN(5) == 0 {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	switch r.IntN(10) {
	case 0:
		return []byte("\ufeff" + text)
	case 1:
		return must(binary.Append(nil, pick[binary.ByteOrder](r, binary.LittleEndian, binary.BigEndian), utf16.Encode([]rune("\ufeff"+text))))(t)
	}
	return []byte(text)
}

func (w yamlWriter) keys(m mapping) []string {
	keys := slices.Sorted(maps.Keys(m))
	w.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys
}

// block returns what follows "key:" or "-"; lines of its own start with indent.
func (w yamlWriter) block(value any, indent string) (text string) {
	newLine := func() string { return pick(w.Rand, "\n", "\n", "\n", "\n", "\n\n", "\n# note: x\n") + indent }
	deeper := indent + pick(w.Rand, " ", "  ", "    ")
	switch value := value.(type) {
	case mapping:
		if len(value) == 0 || w.IntN(8) == 0 {
			break
		}
		for _, key := range w.keys(value) {
			_, isList := value[key].([]any)
			switch style := w.IntN(60); {
			case style == 0:
				text += newLine() + "<<: " + w.flow(mapping{key: value[key]}, deeper)
			case style == 1: // one of the two must lose
				text += newLine() + key + ": " + w.flow(value[key], deeper) + newLine() + "<<: {" + key + ": null}"
			case style == 2:
				text += newLine() + "? " + key + newLine() + ":" + w.block(value[key], deeper)
			case isList && style < 30 && len(value[key].([]any)) > 0:
				text += newLine() + key + ":" + w.items(value[key].([]any), indent)
			default:
				text += newLine() + pick(w.Rand, key, key, key, key+" ", strconv.Quote(key)) + ":" + w.block(value[key], deeper)
			}
		}
		return text
	case []any:
		if len(value) > 0 && w.IntN(4) > 0 {
			return w.items(value, indent)
		}
	case string:
		if w.IntN(8) == 0 {
			return " " + pick(w.Rand, "|-", ">-", "|- # note", pick(w.Rand, "|", ">+", ">-", ">-")) + "\n" + indent + strings.ReplaceAll(value, pick(w.Rand, "\n", " "), "\n"+indent)
		}
	}
	return pick(w.Rand, " ", " ", "   ", "\n"+deeper) + w.flow(value, deeper) + pick(w.Rand, "", "", "", " ", " # note")
}

func (w yamlWriter) items(list []any, indent string) (text string) {
	for _, item := range list {
		entry := w.block(item, indent+"  ")
		if rest, ok := strings.CutPrefix(entry, "\n"+indent+"  "); ok && w.IntN(4) > 0 {
			entry = " " + rest
		}
		text += "\n" + indent + "-" + entry
	}
	return text
}

func (w yamlWriter) flow(value any, indent string) string {
	var parts []string
	comma := pick(w.Rand, ", ", ", ", ",\n"+indent, " , # note\n"+indent)
	switch value := value.(type) {
	case mapping:
		for _, key := range w.keys(value) {
			parts = append(parts, pick(w.Rand, key+": ", `"`+key+`":`)+w.flow(value[key], indent))
		}
		return "{" + strings.Join(parts, comma) + "}"
	case []any:
		for _, item := range value {
			parts = append(parts, w.flow(item, indent))
		}
		return "[" + strings.Join(parts, comma) + "]"
	case string:
		return w.scalar(value, indent)
	case bool:
		return pick(w.Rand, map[bool][]string{true: {"true", "yes", "On", "Y"}, false: {"false", "NO", "off", "!!bool n"}}[value]...)
	}
	return pick(w.Rand, "null", "~", "NULL")
}

func (w yamlWriter) scalar(text, indent string) string {
	if anchor := w.anchors[text]; anchor != "" {
		return "*" + anchor + " "
	}
	folded := strings.ReplaceAll(text, " ", pick(w.Rand, " ", " ", "\n"+indent))
	spelt := pick(w.Rand, folded, strconv.Quote(text), strconv.QuoteToASCII(text), "'"+strings.ReplaceAll(folded, "'", "''")+"'")
	switch w.IntN(12) {
	case 0:
		w.anchors[text] = fmt.Sprint("a", len(w.anchors))
		return "&" + w.anchors[text] + " " + spelt
	case 1:
		return "!!str " + spelt
	}
	return spelt
}
