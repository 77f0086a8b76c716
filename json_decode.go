package kube

import (
	"encoding/binary"
	"encoding/json"
	"math/bits"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A target says how to decode JSON into one Go type.
type target struct {
	method      decodeMethod
	typ         reflect.Type
	shape       *shape
	pointee     *target // of a pointer
	hasUntagged bool    // some field in it, at any depth, lacks a json tag; only targetOf sets this
}

type decodeMethod uint8

const (
	viaEncodingJSON decodeMethod = iota
	viaUnmarshaler
	asString
	asBool
	asInt
	asStringMap
	asMap
	asStruct
	asSlice
	asPointer
	giveUp // the whole object is left to encoding/json
)

// newTarget needs the shape of t, which for a pointer is that of what it points to.
func newTarget(t reflect.Type, sh *shape) *target {
	if t == nil {
		return &target{method: giveUp}
	}
	to := &target{typ: t, shape: sh}
	switch kind, plain := t.Kind(), !decodesItself(t) && t != reflect.TypeFor[json.Number](); {
	case t == reflect.TypeFor[map[string]string]():
		to.method = asStringMap
	case kind == reflect.Struct && sh != nil && sh.direct:
		to.method = asStruct
	case kind == reflect.Struct && sh == nil && t.Name() == "":
		to.method = giveUp // whether its embedded methods count depends on what holds it
	case kind == reflect.Map && sh != nil && t.Key().Kind() == reflect.String && !decodesItself(t.Key()):
		to.method = asMap
	case kind == reflect.Slice && sh != nil:
		to.method = asSlice
	case kind == reflect.Pointer && t.Name() == "" && t.Elem().Kind() != reflect.Pointer:
		to.method, to.pointee = asPointer, newTarget(t.Elem(), sh)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		to.method = viaUnmarshaler
	case plain && kind == reflect.String:
		to.method = asString
	case plain && kind == reflect.Bool:
		to.method = asBool
	case plain && reflect.Int <= kind && kind <= reflect.Int64:
		to.method = asInt
	}
	return to
}

// unmarshal is json.Unmarshal for text that is known to be valid, into the zero value
// that ptr points to. It decodes the commonest types itself, which is several times
// faster. If anything fails, encoding/json starts again, so all errors are its own.
func (t *target) unmarshal(text string, ptr reflect.Value) error {
	if d := (decoder[string]{text: text}); d.value(t, ptr.Elem()) {
		return nil
	}
	ptr.Elem().SetZero()
	return unmarshalKeepingDigits(text, ptr)
}

// unmarshalKeepingDigits is json.Unmarshal, except that in an interface, an integer that
// a float64 would change is a json.Number.
func unmarshalKeepingDigits(text string, ptr reflect.Value) error {
	if !hasLongNumber(text) {
		return json.Unmarshal([]byte(text), ptr.Interface())
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(ptr.Interface())
	restoreFloats(ptr)
	return err
}

// hasLongNumber reports whether text has as many digits in a row as 2^53 has.
func hasLongNumber(text string) bool {
	run := 0
	for i := 0; i < len(text) && run < 16; i++ {
		run++
		if text[i] < '0' || text[i] > '9' {
			run = 0
		}
	}
	return run == 16
}

// restoreFloats turns each json.Number in an interface into a float64, unless it is an
// integer that would then be written with other digits.
func restoreFloats(v reflect.Value) {
	if !v.IsValid() || v.Kind() != reflect.Interface && decodesItself(v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		number, isNumber := v.Interface().(json.Number)
		f, err := number.Float64()
		isExact := strings.ContainsAny(string(number), ".eE") || strconv.FormatFloat(f, 'f', -1, 64) == string(number)
		if !isNumber {
			restoreFloats(v.Elem())
		} else if err == nil && isExact {
			v.Set(reflect.ValueOf(f))
		}
	case reflect.Pointer:
		restoreFloats(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() || v.Type().Field(i).Anonymous && v.Field(i).Kind() == reflect.Struct {
				restoreFloats(v.Field(i))
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			restoreFloats(v.Index(i))
		}
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem() // a map's own elements cannot be set
		for _, key := range v.MapKeys() {
			element.Set(v.MapIndex(key))
			restoreFloats(element)
			v.SetMapIndex(key, element)
		}
	}
}

// fits reports whether unmarshal would certainly succeed, without building the value.
func (t *target) fits(text string) bool {
	d := decoder[string]{text: text}
	return d.value(t, reflect.Value{})
}

// misfit returns the path of the first field that keeps text from fitting, or "" if that is not known.
func (t *target) misfit(text string) string {
	d := decoder[string]{text: text}
	d.value(t, reflect.Value{})
	slices.Reverse(d.failedAt)
	return strings.Join(d.failedAt, ".")
}

// maxSharedText is the longest text whose decoded strings point into it. That saves
// their allocations, but one string that the caller keeps then keeps all of the text.
const maxSharedText = 2 << 10

// A decoder reads valid JSON, so it checks no syntax. Its methods decode one value
// into v and report whether they could. If v is the zero Value, they only report.
// The text is a cache's string, or a buffer that the decoded value must not point into.
type decoder[S string | []byte] struct {
	text     S
	pos      int
	failedAt []string // the struct field that did not decode, and then those that hold it
}

func (d *decoder[S]) value(t *target, v reflect.Value) bool {
	unset := func() bool { return !v.IsValid() || v.IsNil() } // a repeated key is left to encoding/json
	switch c := d.peek(); {
	case t.method == asString && c == '"':
		if s := d.string(); v.IsValid() {
			v.SetString(d.own(s))
		}
		return true
	case t.method == asStruct && c == '{':
		return d.object(t.shape, v)
	case t.method == asStringMap && c == '{' && unset():
		return d.stringMap(v)
	case t.method == asMap && c == '{' && unset():
		return d.anyMap(t, v)
	case t.method == asSlice && c == '[' && unset():
		return d.slice(t.shape.elemTarget, v)
	case t.method == asPointer && c != 'n' && unset():
		if v.IsValid() {
			v.Set(reflect.New(t.pointee.typ))
			v = v.Elem()
		}
		return d.value(t.pointee, v)
	}
	return t.method != giveUp && d.wholeValue(t, v)
}

func (d *decoder[S]) wholeValue(t *target, v reflect.Value) bool {
	text := d.raw()
	switch {
	case t.method == asBool && (text[0] == 't' || text[0] == 'f'):
		if v.IsValid() {
			v.SetBool(text[0] == 't')
		}
		return true
	case t.method == asInt && text[0] != 'n':
		n, err := strconv.ParseInt(string(text), 10, t.typ.Bits())
		if v.IsValid() {
			v.SetInt(n)
		}
		return err == nil
	case !v.IsValid():
		v = reflect.New(t.typ).Elem()
	}
	if t.method == viaUnmarshaler && text[0] != 'n' {
		return v.Addr().Interface().(json.Unmarshaler).UnmarshalJSON(append([]byte(nil), text...)) == nil // the method may keep its copy
	}
	return unmarshalKeepingDigits(string(text), v.Addr()) == nil
}

func (d *decoder[S]) object(sh *shape, v reflect.Value) bool {
	for d.pos++; d.more('}'); {
		key := d.string()
		f, member := sh.field([]byte(key)), reflect.Value{}
		if f == nil {
			d.raw()
			continue
		}
		if v.IsValid() {
			member = v.FieldByIndex(f.index)
		}
		if !d.value(f.target, member) {
			d.failedAt = append(d.failedAt, string(key))
			return false
		}
	}
	return true
}

func (d *decoder[S]) slice(elem *target, v reflect.Value) bool {
	for d.pos++; d.more(']'); {
		var element reflect.Value
		if v.IsValid() {
			v.Grow(1)
			v.SetLen(v.Len() + 1)
			element = v.Index(v.Len() - 1)
		}
		if !d.value(elem, element) {
			return false
		}
	}
	if v.IsValid() && v.IsNil() {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	}
	return true
}

func (d *decoder[S]) stringMap(v reflect.Value) bool {
	var members map[string]string
	if v.IsValid() {
		members = map[string]string{}
		v.Set(reflect.ValueOf(members))
	}
	for d.pos++; d.more('}'); {
		key := d.string()
		if d.peek() != '"' {
			return false
		}
		if value := d.string(); members != nil {
			members[d.own(key)] = d.own(value)
		}
	}
	return true
}

// anyMap decodes a map with keys of some string type, such as a container's resources.
func (d *decoder[S]) anyMap(t *target, v reflect.Value) bool {
	key, element := reflect.New(t.typ.Key()).Elem(), reflect.New(t.typ.Elem()).Elem()
	members := reflect.MakeMap(t.typ)
	for d.pos++; d.more('}'); element.SetZero() {
		key.SetString(d.own(d.string()))
		if !d.value(t.shape.elemTarget, element) {
			return false
		}
		members.SetMapIndex(key, element)
	}
	if v.IsValid() {
		v.Set(members)
	}
	return true
}

// peek skips white space, commas and colons, and returns the byte after them.
func (d *decoder[S]) peek() byte {
	for {
		if c := d.text[d.pos]; c > ' ' && c != ',' && c != ':' {
			return c
		}
		d.pos++
	}
}

// more reports whether an object or array goes on, and else reads its closer.
func (d *decoder[S]) more(closer byte) bool {
	if d.peek() != closer {
		return true
	}
	d.pos++
	return false
}

// string reads the string at pos, and returns its content.
func (d *decoder[S]) string() S {
	start, end := d.pos, d.pos+1
	for ; end+8 <= len(d.text); end += 8 {
		word := binary.LittleEndian.Uint64([]byte(d.text[end : end+8]))
		if found := specialBytes(word) | word&topBits; found != 0 { // a byte with its top bit set is not ASCII
			end += bits.TrailingZeros64(found) / 8
			break
		}
	}
	plain := true
	for c := d.text[end]; c != '"'; c = d.text[end] {
		end++
		if c == '\\' {
			end++
		}
		plain = plain && c != '\\' && c < utf8.RuneSelf
	}
	d.pos = end + 1
	if plain {
		return d.text[start+1 : end]
	}
	return S(unquote([]byte(d.text[start:d.pos])))
}

// own returns a string that the caller may keep.
func (d *decoder[S]) own(s S) string {
	if len(d.text) > maxSharedText {
		return string([]byte(s)) // one copy, of a string too
	}
	return string(s)
}

// raw reads one value and returns its text.
func (d *decoder[S]) raw() S {
	d.peek()
	start := d.pos
	for depth := 0; d.pos < len(d.text); d.pos++ {
		switch c := d.text[d.pos]; {
		case c == '"':
			for d.pos++; d.text[d.pos] != '"'; d.pos++ {
				if d.text[d.pos] == '\\' {
					d.pos++
				}
			}
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ',' || c == '}' || c == ']' || c <= ' '):
			return d.text[start:d.pos]
		case c == '}' || c == ']':
			depth--
		}
	}
	return d.text[start:]
}
