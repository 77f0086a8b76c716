package kube

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file gives parsed YAML its types, and decodes it into JSON or a struct. It also
// converts the encodings in which a file may be saved.

type yamlKind uint8

const (
	nullKind yamlKind = iota
	boolKind
	numberKind
	stringKind
	listKind
	mapKind
	plainKind // a scalar without quotes, until it is resolved
	aliasKind // an alias, until it is replaced by its target, which is items[0]
)

func (k yamlKind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "a mapping", "a scalar", "an alias"}[k]
}

// A yamlValue is a YAML value. Aliases make several parents share one.
type yamlValue struct {
	kind       yamlKind
	isMergeKey bool         // the key <<
	isFloat    bool         // a number that was not written as an integer
	text       string       // of a scalar; booleans and numbers are spelt as in JSON
	items      []*yamlValue // a list's elements, or a mapping's keys and values in turn
	line       int
	start, end int // the position of a scalar in the parser's text
}

// A lineCounter remembers the line breaks before pos, so that none is counted twice.
type lineCounter struct{ pos, breaks int }

func (p *yamlParser) newValue(kind yamlKind, pos int) *yamlValue {
	if c := &p.lines; pos >= c.pos {
		c.pos, c.breaks = pos, c.breaks+strings.Count(p.src[c.pos:pos], "\n")
	}
	return &yamlValue{kind: kind, line: p.lines.breaks + 1, start: pos, end: pos}
}

const standardTag = "tag:yaml.org,2002:"

// resolve gives a scalar its type, and reports whether the type fits the tag.
func (v *yamlValue) resolve(tag string) bool {
	if v.kind == listKind || v.kind == mapKind {
		return true
	}
	bare := tag == "" && v.kind == plainKind
	v.isMergeKey = v.text == "<<" && (bare || tag == standardTag+"merge")
	var want yamlKind
	switch tag {
	case "":
		if bare {
			v.resolvePlain()
		}
		return true
	case standardTag + "null":
	case standardTag + "bool":
		want = boolKind
	case standardTag + "int", standardTag + "float":
		want = numberKind
	case standardTag + "binary":
		data, err := base64.StdEncoding.DecodeString(v.text)
		v.kind, v.text = stringKind, string(data)
		return err == nil
	default:
		v.kind = stringKind
		return true
	}
	v.resolvePlain()
	return v.kind == want
}

// resolvePlain follows YAML 1.1 as kubectl does: yes and off are booleans, 0755
// and 1_000 numbers, but dates and 12:30 stay strings.
func (v *yamlValue) resolvePlain() {
	switch v.text {
	case "", "~", "null", "Null", "NULL":
		v.kind, v.text = nullKind, ""
	case "y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		v.kind, v.text = boolKind, "true"
	case "n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		v.kind, v.text = boolKind, "false"
	case ".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF":
		v.kind, v.text = numberKind, strings.ToLower(strings.TrimPrefix(v.text, "+"))
	default:
		v.kind = stringKind
		if number, isFloat := parseYAMLNumber(v.text); number != "" {
			v.kind, v.text, v.isFloat = numberKind, number, isFloat
		}
	}
}

// parseYAMLNumber returns a number as JSON spells it, or "" if text is not a number.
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
		formatted, _ := json.Marshal(f) // 1e6 becomes 1000000, which fits an integer field
		return string(formatted), true
	}
	return "", false
}

// keyText returns a scalar as the key of a JSON object. kubectl rounds a float key to 32 bits;
// see convertToJSONableObject in sigs.k8s.io/yaml/yaml.go.
func (v *yamlValue) keyText() string {
	if !v.isFloat {
		return v.text
	}
	f, _ := strconv.ParseFloat(v.text, 64)
	return strconv.FormatFloat(f, 'g', -1, 32)
}

// member returns a mapping's key of that name and its value, or nils.
func (v *yamlValue) member(name string) (key, value *yamlValue) {
	for i := len(v.items) - 2; i >= 0; i -= 2 {
		if v.items[i].text == name {
			return v.items[i], v.items[i+1]
		}
	}
	return nil, nil
}

// tree returns the value in the form that an [Object] holds.
func (v *yamlValue) tree() (_ any, err error) {
	switch v.kind {
	case boolKind:
		return v.text == "true", nil
	case numberKind:
		if v.text == ".nan" || strings.HasSuffix(v.text, ".inf") {
			return nil, fmt.Errorf("line %d: JSON has no infinity and no NaN; quote the value if it is text", v.line)
		}
		return json.Number(v.text), nil
	case stringKind:
		return v.text, nil
	case listKind:
		elements := make([]any, len(v.items))
		for i := 0; i < len(v.items) && err == nil; i++ {
			elements[i], err = v.items[i].tree()
		}
		return elements, err
	case mapKind:
		members := make(map[string]any, len(v.items)/2)
		for i := 0; i < len(v.items) && err == nil; i += 2 {
			members[v.items[i].keyText()], err = v.items[i+1].tree()
		}
		return members, err
	}
	return nil, nil
}

// toJSON returns the value as JSON text.
func (v *yamlValue) toJSON() ([]byte, error) {
	tree, err := v.tree()
	if err != nil {
		return nil, err
	}
	return json.Marshal(tree)
}

// decode stores the value in to, and matches struct fields by their yaml tags. It never
// converts between types. Keys are case-sensitive, and unknown keys are ignored.
// Errors refer to the value as name.
func (v *yamlValue) decode(name string, to reflect.Value) error {
	want := mapKind
	switch kind := to.Kind(); {
	case v.kind == nullKind:
		return nil
	case to.Type() == reflect.TypeFor[*yamlValue]():
		to.Set(reflect.ValueOf(v))
		return nil
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return v.decode(name, to.Elem())
	case kind == reflect.Bool:
		want = boolKind
	case kind == reflect.String || to.Type() == reflect.TypeFor[[]byte]():
		want = stringKind
	case kind == reflect.Slice:
		want = listKind
	}
	switch {
	case want == stringKind && (v.kind == boolKind || v.kind == numberKind):
		return fmt.Errorf("line %d: %s must be a string, not %s; put it in quotes", v.line, name, v.kind)
	case v.kind != want:
		return fmt.Errorf("line %d: %s must be %s, not %s", v.line, name, want, v.kind)
	case want == mapKind:
		return v.decodeMembers(to)
	case want == listKind:
		to.Set(reflect.MakeSlice(to.Type(), len(v.items), len(v.items)))
		for i, item := range v.items {
			if err := item.decode("an entry of "+name, to.Index(i)); err != nil {
				return err
			}
		}
	case want == boolKind:
		to.SetBool(v.text == "true")
	case to.Kind() == reflect.String:
		to.SetString(v.text)
	default:
		data, err := base64.StdEncoding.DecodeString(v.text)
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", v.line, name, err)
		}
		to.SetBytes(data)
	}
	return nil
}

func (v *yamlValue) decodeMembers(to reflect.Value) error {
	if to.Kind() == reflect.Map {
		to.Set(reflect.MakeMap(to.Type()))
		for i := len(v.items) - 2; i >= 0; i -= 2 {
			key, value := v.items[i], v.items[i+1]
			if to.MapIndex(reflect.ValueOf(key.text)).IsValid() { // the last of equal keys wins
				continue
			}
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
		if _, value := v.member(name); tagged && value != nil {
			if err := value.decode(name, to.Field(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

// valueOf returns what p points to, as a target for decode.
func valueOf[T any](p *T) reflect.Value { return reflect.ValueOf(p).Elem() }

// yamlToJSON converts the output of a credential plugin. plugin.go finds this method
// through an interface, so that plugin.go still builds if the YAML files are deleted.
func (*ExecPlugin) yamlToJSON(output []byte) ([]byte, error) {
	root, err := parseYAML(output)
	if err != nil {
		return nil, err
	}
	return root.toJSON()
}

// A textEncoding is how a file was saved.
type textEncoding struct {
	bom   string
	utf16 binary.AppendByteOrder // nil for UTF-8
}

// decodeText returns data as UTF-8 without a byte order mark.
func decodeText(data []byte) (string, textEncoding, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return string(data[3:]), textEncoding{bom: "\xef\xbb\xbf"}, nil
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return decodeUTF16(data, binary.LittleEndian, textEncoding{"\xff\xfe", binary.LittleEndian})
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return decodeUTF16(data, binary.BigEndian, textEncoding{"\xfe\xff", binary.BigEndian})
	}
	return string(data), textEncoding{}, nil
}

func decodeUTF16(data []byte, order binary.ByteOrder, encoding textEncoding) (string, textEncoding, error) {
	var units []uint16
	for i := 2; i+1 < len(data); i += 2 {
		units = append(units, order.Uint16(data[i:]))
	}
	text := string(utf16.Decode(units))
	if !bytes.Equal(encoding.encode(text), data) {
		return "", encoding, errors.New("it starts as UTF-16 but is not valid UTF-16")
	}
	return text, encoding, nil
}

func (e textEncoding) encode(text string) []byte {
	data := []byte(e.bom)
	if e.utf16 == nil {
		return append(data, text...)
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = e.utf16.AppendUint16(data, unit)
	}
	return data
}

// checkCharacters checks the text up to the end of the current document.
func (p *yamlParser) checkCharacters() {
	for p.checked < len(p.src) && p.err == nil {
		r, size := utf8.DecodeRuneInString(p.src[p.checked:])
		switch {
		case r == '-' && p.checked >= p.pos && p.isMarker(p.checked, "---"):
			return
		case r == utf8.RuneError && size == 1:
			p.failAt(p.checked, "the text is not valid UTF-8; save it as UTF-8")
		case !isYAMLSafe(r):
			p.failAt(p.checked, fmt.Sprintf("character %U is not allowed; remove it, or save the text as UTF-8", r))
		}
		p.checked += size
	}
}

// withLineFeeds turns CRLF and CR into LF.
func withLineFeeds(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}
