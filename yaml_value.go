package kube

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"strconv"
	"strings"
)

type yamlKind uint8

const (
	nullKind yamlKind = iota
	boolKind
	numberKind
	stringKind
	listKind
	mapKind
	plainKind // a scalar without quotes, until it is resolved
	aliasKind // until it is replaced by its only item
)

func (k yamlKind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "a mapping", "a scalar", "an alias"}[k]
}

// A yamlValue is a YAML value. Aliases make several parents share one.
type yamlValue struct {
	kind       yamlKind
	merges     bool         // it is the key <<
	text       string       // of a scalar; booleans and numbers are spelt as in JSON
	items      []*yamlValue // a list's elements, or a mapping's keys and values in turn
	line       int
	start, end int // of a scalar in the parser's text
}

// lineCounter finds lines in linear time, as long as positions mostly grow.
type lineCounter struct{ pos, breaks int }

func (p *yamlParser) newValue(kind yamlKind, pos int) *yamlValue {
	if c := &p.lines; pos >= c.pos {
		c.pos, c.breaks = pos, c.breaks+strings.Count(p.src[c.pos:pos], "\n")
	}
	return &yamlValue{kind: kind, line: p.lines.breaks + 1, start: pos, end: pos}
}

const standardTag = "tag:yaml.org,2002:"

// resolve gives a scalar its type, and reports whether that fits the tag.
func (n *yamlValue) resolve(tag string) bool {
	if n.kind == listKind || n.kind == mapKind {
		return true
	}
	n.merges = n.text == "<<" && (tag == "" && n.kind == plainKind || tag == standardTag+"merge")
	var want yamlKind
	switch tag {
	case "":
		if n.kind == plainKind {
			n.kind, n.text = resolvePlain(n.text)
		}
		return true
	case standardTag + "null":
	case standardTag + "bool":
		want = boolKind
	case standardTag + "int", standardTag + "float":
		want = numberKind
	case standardTag + "binary":
		data, err := base64.StdEncoding.DecodeString(n.text)
		n.kind, n.text = stringKind, string(data)
		return err == nil
	default:
		n.kind = stringKind
		return true
	}
	n.kind, n.text = resolvePlain(n.text)
	return n.kind == want
}

// resolvePlain follows YAML 1.1 as kubectl does: yes and off are booleans, 0755
// and 1_000 numbers, but dates and 12:30 stay strings.
func resolvePlain(text string) (yamlKind, string) {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return nullKind, ""
	case "y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return boolKind, "true"
	case "n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return boolKind, "false"
	case ".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF":
		return numberKind, text
	}
	if !consistsOf(text[:1], digits+"+-.") {
		return stringKind, text
	}
	bare := text
	if text[0] != '.' {
		bare = strings.ReplaceAll(text, "_", "")
	}
	if i, err := strconv.ParseInt(bare, 0, 64); err == nil {
		return numberKind, strconv.FormatInt(i, 10)
	}
	if u, err := strconv.ParseUint(bare, 0, 64); err == nil {
		return numberKind, strconv.FormatUint(u, 10)
	}
	if f, err := strconv.ParseFloat(bare, 64); err == nil && consistsOf(bare, digits+"+-.eE_") {
		return numberKind, strconv.FormatFloat(f, 'g', -1, 64)
	}
	return stringKind, text
}

// members gives each key of a mapping once, with its last value.
func (n *yamlValue) members() iter.Seq2[*yamlValue, *yamlValue] {
	return func(yield func(key, value *yamlValue) bool) {
		seen := map[string]bool{}
		for i := len(n.items) - 2; i >= 0; i -= 2 {
			key := n.items[i]
			if !seen[key.text] && !yield(key, n.items[i+1]) {
				return
			}
			seen[key.text] = true
		}
	}
}

// member returns a mapping's key of that name and its value, or nils.
func (n *yamlValue) member(name string) (key, value *yamlValue) {
	for i := len(n.items) - 2; i >= 0; i -= 2 {
		if n.items[i].text == name {
			return n.items[i], n.items[i+1]
		}
	}
	return nil, nil
}

// plainValue returns the node as a tree of JSON values.
func (n *yamlValue) plainValue() any {
	switch n.kind {
	case boolKind:
		return n.text == "true"
	case numberKind:
		return json.Number(n.text)
	case stringKind:
		return n.text
	case listKind:
		elements := make([]any, len(n.items))
		for i, item := range n.items {
			elements[i] = item.plainValue()
		}
		return elements
	case mapKind:
		members := map[string]any{}
		for key, value := range n.members() {
			members[key.text] = value.plainValue()
		}
		return members
	}
	return nil
}

// decode fills to, by its yaml tags and without converting between types. Keys
// are case-sensitive and unknown ones are ignored. The name is for errors.
func (n *yamlValue) decode(name string, to reflect.Value) error {
	want := mapKind
	switch kind := to.Kind(); {
	case n.kind == nullKind:
		return nil
	case to.Type() == reflect.TypeFor[*yamlValue]():
		to.Set(reflect.ValueOf(n))
		return nil
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return n.decode(name, to.Elem())
	case kind == reflect.Bool:
		want = boolKind
	case kind == reflect.String || to.Type() == reflect.TypeFor[[]byte]():
		want = stringKind
	case kind == reflect.Slice:
		want = listKind
	}
	switch {
	case n.kind != want && want == stringKind && n.kind < stringKind:
		return fmt.Errorf("line %d: %s must be a string, not %s; put it in quotes", n.line, name, n.kind)
	case n.kind != want:
		return fmt.Errorf("line %d: %s must be %s, not %s", n.line, name, want, n.kind)
	case want == mapKind:
		return n.decodeMembers(to)
	case want == listKind:
		to.Set(reflect.MakeSlice(to.Type(), len(n.items), len(n.items)))
		for i, item := range n.items {
			if err := item.decode("an entry of "+name, to.Index(i)); err != nil {
				return err
			}
		}
	case want == boolKind:
		to.SetBool(n.text == "true")
	case to.Kind() == reflect.String:
		to.SetString(n.text)
	default:
		data, err := base64.StdEncoding.DecodeString(n.text)
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", n.line, name, err)
		}
		to.SetBytes(data)
	}
	return nil
}

func (n *yamlValue) decodeMembers(to reflect.Value) error {
	if to.Kind() == reflect.Map {
		to.Set(reflect.MakeMap(to.Type()))
		for key, value := range n.members() {
			elem := reflect.New(to.Type().Elem()).Elem()
			if err := value.decode(strconv.Quote(key.text), elem); err != nil {
				return err
			}
			to.SetMapIndex(reflect.ValueOf(key.text), elem)
		}
		return nil
	}
	for i := range to.NumField() {
		name, tagged := to.Type().Field(i).Tag.Lookup("yaml")
		if _, value := n.member(name); tagged && value != nil {
			if err := value.decode(name, to.Field(i)); err != nil {
				return err
			}
		}
	}
	return nil
}
