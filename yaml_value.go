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
	isFloat    bool         // a number that was not written as an integer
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
			n.resolvePlain()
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
	n.resolvePlain()
	return n.kind == want
}

// resolvePlain follows YAML 1.1 as kubectl does: yes and off are booleans, 0755
// and 1_000 numbers, but dates and 12:30 stay strings.
func (n *yamlValue) resolvePlain() {
	switch n.text {
	case "", "~", "null", "Null", "NULL":
		n.kind, n.text = nullKind, ""
	case "y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		n.kind, n.text = boolKind, "true"
	case "n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		n.kind, n.text = boolKind, "false"
	case ".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF":
		n.kind, n.text = numberKind, strings.ToLower(strings.TrimPrefix(n.text, "+"))
	default:
		n.kind = stringKind
		if number, isFloat := parseYAMLNumber(n.text); number != "" {
			n.kind, n.text, n.isFloat = numberKind, number, isFloat
		}
	}
}

// parseYAMLNumber returns a number as JSON spells it, or "" if text is no number.
func parseYAMLNumber(text string) (number string, isFloat bool) {
	if !consistsOf(text[:1], digits+"+-.") {
		return "", false
	}
	if text[0] != '.' {
		text = strings.ReplaceAll(text, "_", "")
	}
	if i, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(i, 10), false
	}
	if u, err := strconv.ParseUint(text, 0, 64); err == nil {
		return strconv.FormatUint(u, 10), false
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && consistsOf(text, digits+"+-.eE_") {
		spelt, _ := json.Marshal(f) // 1e6 becomes 1000000, which fits an integer field
		return string(spelt), true
	}
	return "", false
}

// keyText returns a scalar as the key of a JSON object. kubectl rounds a float key to 32 bits.
func (n *yamlValue) keyText() string {
	if !n.isFloat {
		return n.text
	}
	f, _ := strconv.ParseFloat(n.text, 64)
	return strconv.FormatFloat(f, 'g', -1, 32)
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

// tree returns the value in the form that an [Object] holds.
func (n *yamlValue) tree() (_ any, err error) {
	switch n.kind {
	case boolKind:
		return n.text == "true", nil
	case numberKind:
		if n.text == ".nan" || strings.HasSuffix(n.text, ".inf") {
			return nil, fmt.Errorf("line %d: JSON has no infinity and no NaN; quote the value if it is text", n.line)
		}
		return json.Number(n.text), nil
	case stringKind:
		return n.text, nil
	case listKind:
		elements := make([]any, len(n.items))
		for i := 0; i < len(n.items) && err == nil; i++ {
			elements[i], err = n.items[i].tree()
		}
		return elements, err
	case mapKind:
		members := make(map[string]any, len(n.items)/2)
		for i := 0; i < len(n.items) && err == nil; i += 2 {
			members[n.items[i].keyText()], err = n.items[i+1].tree()
		}
		return members, err
	}
	return nil, nil
}

// toJSON returns the value as JSON text.
func (n *yamlValue) toJSON() ([]byte, error) {
	tree, err := n.tree()
	if err != nil {
		return nil, err
	}
	return encode(tree)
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

// valueOf returns what p points to, as a target for decode.
func valueOf[T any](p *T) reflect.Value { return reflect.ValueOf(p).Elem() }
