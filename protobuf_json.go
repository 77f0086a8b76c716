package kube

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file turns a protobuf message into the JSON that the server would have sent, but with only the
// fields that a Go type declares. Which fields those are is planned once, from the type and the table.

// A plan has the fields of a message that are wanted.
type plan struct {
	byNumber []*plannedField // nil for a field to skip
	nullable []*plannedField // those that JSON has as null if they are absent
}

type plannedField struct {
	apiField
	label   string // the key in quotes and a colon; "" for an inlined message
	message *plan  // nil for a simple value
}

// A planner remembers the plans that it has begun, which ends recursion.
type planner struct {
	plans   map[planKey]*plan
	filters bool
}

// newPlan returns nil unless protobuf has all that the type declares.
func newPlan(key planKey) *plan {
	return planner{map[planKey]*plan{}, key.filters}.plan(key.message, key.shape, atRoot)
}

// noFields is the shape for metadata that only the library needs.
func noFields() *shape { return &shape{fields: map[string]*field{}} }

func (pl planner) plan(message string, sh *shape, at metaField) *plan {
	if !sh.isStruct() { // a map, an interface or a type that decodes itself may want fields that the table lacks
		return nil
	}
	key, p := planKey{shape: sh, message: message}, &plan{}
	if known := pl.plans[key]; known != nil && at == elsewhere {
		return known
	}
	pl.plans[key] = p
	found := map[*field]bool{}
	if !pl.addFields(p, message, sh, at, found) {
		return nil
	}
	for _, declared := range sh.fields {
		if !found[declared] {
			return nil
		}
	}
	return p
}

// addFields adds the wanted fields of a message to p, and reports whether protobuf has them all.
func (pl planner) addFields(p *plan, message string, sh *shape, at metaField, found map[*field]bool) bool {
	line, _ := tableLine(message)
	for text := range strings.FieldsSeq(line) {
		f := &plannedField{apiField: parseAPIField(text)}
		declared, needed := sh.field([]byte(f.key)), at.child([]byte(f.key))
		found[declared] = true
		switch {
		case f.key == "":
			f.message = &plan{}
			if !pl.addFields(f.message, f.typ, sh, at, found) {
				return false
			}
			if len(f.message.byNumber) == 0 {
				continue
			}
			if f.number == 0 { // TypeMeta is not on the wire, but the pruner adds that of the root
				if at != atRoot {
					return false
				}
				continue
			}
		case declared == nil && (needed == elsewhere || needed == atAnnotations && !pl.filters):
			continue
		case !pl.planValue(f, declared, needed):
			return false
		}
		p.add(f)
	}
	return true
}

// planValue completes f, and reports whether protobuf can give its value.
func (pl planner) planValue(f *plannedField, declared *field, at metaField) bool {
	f.label = `"` + f.key + `":`
	if _, isMessage := tableLine(f.typ); !isMessage {
		return f.number != 0 && f.typ != "other"
	}
	sh := noFields()
	if declared != nil {
		sh = declared.shape
	}
	if f.list || f.dict {
		sh = sh.element()
	}
	f.message = pl.plan(f.typ, sh, at)
	return f.number != 0 && f.message != nil
}

func (p *plan) add(f *plannedField) {
	for len(p.byNumber) <= f.number {
		p.byNumber = append(p.byNumber, nil)
	}
	p.byNumber[f.number] = f
	if f.nullable {
		p.nullable = append(p.nullable, f)
	}
}

// The wire types of protobuf that Kubernetes uses.
const wireVarint, wireFixed64, wireBytes = 0, 1, 2

// A wireField is one field of a message on the wire.
type wireField struct {
	number  uint64
	integer uint64
	data    []byte // nil unless the field has a length
}

// nextField reads the first field of a message, and returns the other fields. They are nil if it is malformed.
func nextField(message []byte) (f wireField, others []byte) {
	if len(message) >= 2 && message[0]&0x87 == wireBytes && message[1] < 0x80 && int(message[1])+2 <= len(message) {
		end := int(message[1]) + 2 // the commonest case: a tag and a length of one byte each
		return wireField{uint64(message[0] >> 3), uint64(message[1]), message[2:end]}, message[end:]
	}
	tag, n := binary.Uvarint(message)
	if n <= 0 {
		return f, nil
	}
	f.number, message = tag>>3, message[n:]
	if tag&7 == wireFixed64 && len(message) >= 8 {
		return f, message[8:]
	}
	f.integer, n = binary.Uvarint(message)
	switch {
	case n <= 0:
	case tag&7 == wireVarint:
		return f, message[n:]
	case tag&7 == wireBytes && f.integer <= uint64(len(message)-n):
		end := n + int(f.integer)
		f.data = message[n:end]
		return f, message[end:]
	}
	return f, nil
}

// firstFields returns the fields 1 to 3 of a small message, by number, and whether it is well-formed.
func firstFields(message []byte) (fields [4]wireField, ok bool) {
	for len(message) > 0 {
		var f wireField
		if f, message = nextField(message); message == nil {
			return [4]wireField{}, false
		}
		if f.number < uint64(len(fields)) {
			fields[f.number] = f
		}
	}
	return fields, true
}

// findField returns the data of one of the firstFields, or nil.
func findField(message []byte, number int) []byte {
	fields, _ := firstFields(message)
	return fields[number].data
}

// A transcoder appends JSON to out. Its errors never quote the input, which may be a Secret.
type transcoder struct {
	out   []byte
	depth int
}

func (t *transcoder) appendObject(p *plan, message []byte) error {
	if t.depth++; t.depth > maxJSONDepth {
		return errTooDeep
	}
	t.out = append(t.out, '{')
	err := t.appendMembers(p, message)
	t.out = append(t.out, '}')
	t.depth--
	return err
}

// appendMembers relies on the order in which Kubernetes writes fields: by number, so that
// the elements of a list or a map come together.
func (t *transcoder) appendMembers(p *plan, message []byte) error {
	last := &plannedField{}
	for len(message) > 0 {
		var w wireField
		if w, message = nextField(message); message == nil {
			return errMalformedProtobuf
		}
		if w.number >= uint64(len(p.byNumber)) || p.byNumber[w.number] == nil {
			continue
		}
		f := p.byNumber[w.number]
		switch {
		case f == last && (f.list || f.dict):
			t.out[len(t.out)-1] = ',' // in place of the closing bracket
		case f.number <= last.number:
			return errMalformedProtobuf
		default:
			t.appendNulls(p, last.number, f.number)
			if last = f; f.omitsZero && w.integer == 0 { // for a field with data, that is its length
				continue
			}
			t.open(f)
		}
		if err := t.appendField(f, w); err != nil {
			return err
		}
		if len(t.out) > maxObjectSize {
			return errTooLarge
		}
	}
	t.appendNulls(p, last.number, len(p.byNumber))
	return nil
}

// appendNulls appends the nullable fields between two numbers.
func (t *transcoder) appendNulls(p *plan, after, before int) {
	for _, f := range p.nullable {
		if after < f.number && f.number < before {
			t.appendLabel(f)
			t.out = append(t.out, "null"...)
		}
	}
}

func (t *transcoder) appendLabel(f *plannedField) {
	if t.out[len(t.out)-1] != '{' {
		t.out = append(t.out, ',')
	}
	t.out = append(t.out, f.label...)
}

// open appends what comes before a field's first value.
func (t *transcoder) open(f *plannedField) {
	if f.label != "" {
		t.appendLabel(f)
	}
	if f.list {
		t.out = append(t.out, '[')
	} else if f.dict {
		t.out = append(t.out, '{')
	}
}

// appendField appends a value. It also closes a list or a map, in case this is the last element.
func (t *transcoder) appendField(f *plannedField, w wireField) (err error) {
	switch {
	case f.label == "":
		return t.appendMembers(f.message, w.data)
	case f.list:
		err = t.appendValue(f, w)
		t.out = append(t.out, ']')
	case f.dict:
		entry, ok := firstFields(w.data)
		if !ok || entry[1].data == nil {
			return errMalformedProtobuf
		}
		t.out = append(appendString(t.out, entry[1].data), ':')
		if entry[2].number == 0 { // nil bytes
			t.out = append(t.out, "null"...)
		} else {
			err = t.appendValue(f, entry[2])
		}
		t.out = append(t.out, '}')
	default:
		err = t.appendValue(f, w)
	}
	return err
}

func (t *transcoder) appendValue(f *plannedField, w wireField) error {
	switch {
	case (f.typ == "int" || f.typ == "bool") != (w.data == nil):
		return errMalformedProtobuf
	case f.message != nil:
		return t.appendObject(f.message, w.data)
	case f.typ == "string":
		t.out = appendString(t.out, w.data)
	case f.typ == "int":
		t.out = strconv.AppendInt(t.out, int64(w.integer), 10)
	case f.typ == "bool":
		t.out = strconv.AppendBool(t.out, w.integer != 0)
	case f.typ == "bytes":
		t.out = append(base64.StdEncoding.AppendEncode(append(t.out, '"'), w.data), '"')
	default:
		return t.appendSpecial(f.typ, w.data)
	}
	return nil
}

// appendSpecial appends a message that is a simple value in JSON.
func (t *transcoder) appendSpecial(typ string, message []byte) error {
	fields, ok := firstFields(message)
	switch {
	case !ok:
		return errMalformedProtobuf
	case typ == "quantity":
		t.out = appendString(t.out, fields[1].data)
	case typ == "intorstring" && fields[1].integer == 0:
		t.out = strconv.AppendInt(t.out, int64(fields[2].integer), 10)
	case typ == "intorstring":
		t.out = appendString(t.out, fields[3].data)
	case len(message) == 0, typ == "json" && len(fields[1].data) == 0:
		t.out = append(t.out, "null"...)
	case typ == "json":
		return t.appendEmbedded(fields[1].data)
	default:
		layout := time.RFC3339
		if typ == "microtime" {
			layout = "2006-01-02T15:04:05.000000Z07:00"
		}
		at := time.Unix(int64(fields[1].integer), int64(fields[2].integer)).UTC()
		t.out = append(at.AppendFormat(append(t.out, '"'), layout), '"')
	}
	return nil
}

// appendEmbedded appends JSON text as the server would: checked, compact and with HTML escaped.
func (t *transcoder) appendEmbedded(text []byte) error {
	end := endOfValue(text, 0, t.depth)
	if end == nestedTooDeep {
		return errTooDeep
	}
	// Only white space, HTML's special characters, U+2028 and U+2029 would change. The last two start with 0xe2.
	mayChange := slices.ContainsFunc([]byte(" \n\r\t<>&\xe2"), func(c byte) bool { return bytes.IndexByte(text, c) >= 0 })
	if end != len(text) || mayChange {
		var err error
		if text, err = json.Marshal(json.RawMessage(text)); err != nil {
			return errMalformedProtobuf
		}
	}
	t.out = append(t.out, text...)
	return nil
}

func appendString(out, text []byte) []byte {
	if isPlain(text) {
		return append(append(append(out, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(string(text)) // a string always encodes
	return append(out, quoted...)
}

// isPlain reports whether text is printable ASCII that encoding/json would not escape.
func isPlain(text []byte) bool {
	const escaped uint64 = 1<<' ' - 1 | 1<<'"' | 1<<'&' | 1<<'<' | 1<<'>' // a bit for each byte below 64
	for _, c := range text {
		if escaped>>c&1 != 0 || c == '\\' || c > '~' {
			return false
		}
	}
	return true
}
