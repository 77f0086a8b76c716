package kube

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file parses YAML text into a tree of yamlValues: first the documents, then the
// collections, then the scalars. Every kubectl from 1.29 on splits documents in
// k8s.io/apimachinery/pkg/util/yaml/decoder.go, and parses each with sigs.k8s.io/yaml.

// parseYAML reads the first document of a kubeconfig, or of a plugin's output.
func parseYAML(data []byte) (*yamlValue, error) {
	if len(data) > maxFileSize {
		return nil, errFileTooLarge
	}
	text, _, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	p := &yamlParser{src: withLineFeeds(text), limits: yamlLimits{depth: 100, values: 1_000_000, bytes: 64 << 20}}
	root := p.document()
	p.expectDocumentEnd()
	return root, p.err
}

// A yamlParser reads YAML in the dialect that kubectl reads: YAML 1.1, of which
// JSON is a part. After its first error, the parser acts as if the text had ended. Its
// errors quote nothing, since any text in a kubeconfig or a manifest may be a secret.
type yamlParser struct {
	src     string // with line feeds as the only line breaks
	pos     int
	checked int // the characters before this position are known to be allowed
	err     error
	lines   lineCounter

	limits  yamlLimits
	depth   int
	total   yamlSize // of all values so far, with aliases expanded
	aliased yamlSize // the part of total that aliases added

	// These are reset for each document.
	anchors map[string]anchor
	handles map[string]string // tag handle to prefix
}

// A yamlSize counts values, and the bytes of the scalars among them.
type yamlSize struct{ values, bytes int }

// An anchor is a named value, with the size that each alias of it adds.
type anchor struct {
	value *yamlValue
	size  yamlSize
}

// properties are the anchor and the tag that may stand before a value.
type properties struct {
	anchor, tag string
	before      yamlSize // the parser's total when the anchor was read
}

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

// nextDocument reads one document of several, and stops at the start of the next.
// JSON objects may follow each other without a marker.
func (p *yamlParser) nextDocument() (*yamlValue, error) {
	root := p.document()
	p.skipBlank()
	if p.char(0) == '{' && root.kind == mapKind && p.src[root.start] == '{' {
		return root, p.err
	}
	p.expectDocumentEnd()
	for ; p.atMarker("..."); p.skipBlank() {
		p.pos += 3
	}
	if !p.atDocumentEnd() && p.char(0) != '%' {
		p.fail("expected --- before the next document") // kubectl would silently ignore the document
	}
	return root, p.err
}

func (p *yamlParser) document() *yamlValue {
	p.anchors, p.handles = map[string]anchor{}, map[string]string{"!": "!", "!!": standardTag}
	p.directives()
	p.checkCharacters()
	// Bypass block for JSON. It scans the whole line, which is slow if the line has many objects.
	p.skipBlank()
	if p.char(0) == '{' {
		return p.applyProperties(p.inline(-1, false), properties{})
	}
	return p.block(-1, false, false)
}

// directives skips what comes before the document's content.
func (p *yamlParser) directives() {
	needsMarker := false
	for p.skipBlank(); p.char(0) == '%'; p.skipBlank() {
		needsMarker = true
		if words := strings.Fields(p.takeUntil("\n")); words[0] == "%TAG" && len(words) >= 3 {
			p.handles[words[1]] = words[2]
			if len(words[2]) > 256 { // every tag copies the prefix
				p.fail("a tag prefix is longer than 256 bytes")
			}
		}
	}
	if p.atMarker("---") {
		p.pos += 3
	} else if needsMarker {
		p.fail("expected --- after a directive")
	}
}

// isMarker reports whether a line starts at pos with the marker "---" or "...".
// kubectl needs no space between "---" and a comment.
func (p *yamlParser) isMarker(pos int, marker string) bool {
	if pos > 0 && p.src[pos-1] != '\n' {
		return false
	}
	rest, ok := strings.CutPrefix(p.src[pos:], marker)
	beforeComment := marker == "---" && strings.HasPrefix(rest, "#")
	return ok && (rest == "" || isBlank(rest[0]) || beforeComment)
}

func (p *yamlParser) atMarker(marker string) bool { return p.isMarker(p.pos, marker) }

func (p *yamlParser) atEnd() bool { return p.pos == len(p.src) }

func (p *yamlParser) atDocumentEnd() bool { return p.atEnd() || p.atMarker("---") || p.atMarker("...") }

func (p *yamlParser) expectDocumentEnd() {
	p.skipBlank()
	if !p.atDocumentEnd() {
		p.fail("unexpected text; check the indentation")
	}
}

func (p *yamlParser) fail(cause string) { p.failAt(p.pos, cause) }

func (p *yamlParser) failAt(pos int, cause string) {
	if p.err == nil {
		p.err = fmt.Errorf("line %d: %s%s", 1+strings.Count(p.src[:pos], "\n"), cause, p.hint(pos))
	}
	p.pos = len(p.src)
}

// hint names a mistake that is hard to see. It looks at the line of pos and the two
// lines before, since the parser may have taken the mistake for the start of a string.
func (p *yamlParser) hint(pos int) string {
	start := pos
	for range 3 {
		start = max(strings.LastIndexByte(p.src[:start], '\n'), 0)
	}
	rest, _, _ := strings.Cut(p.src[pos:], "\n")
	for line := range strings.Lines(p.src[start : pos+len(rest)]) {
		switch {
		case strings.Contains(line, "\u00a0"):
			return " (a no-break space, U+00A0, stands here or just above)"
		case strings.HasPrefix(strings.TrimSpace(line), "//"):
			return " (a comment starts with #, not //)"
		}
	}
	return ""
}

// char returns the byte at an offset from pos, or 0 beyond the end.
func (p *yamlParser) char(offset int) byte {
	if p.pos+offset < len(p.src) {
		return p.src[p.pos+offset]
	}
	return 0
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == 0 }

// take consumes c if c is next, and reports whether it was.
func (p *yamlParser) take(c byte) bool {
	if p.char(0) != c {
		return false
	}
	p.pos++
	return true
}

// takeUntil consumes and returns the text up to the first character in stop, or to the end.
func (p *yamlParser) takeUntil(stop string) string {
	rest := p.src[p.pos:]
	if end := strings.IndexAny(rest, stop); end >= 0 {
		rest = rest[:end]
	}
	p.pos += len(rest)
	return rest
}

// atIndicator reports whether c is next with white space after it, as in "- " or ": ".
func (p *yamlParser) atIndicator(c byte) bool { return p.char(0) == c && isBlank(p.char(1)) }

func (p *yamlParser) skipSpaces() {
	for p.take(' ') || p.take('\t') {
	}
}

// atLineEnd skips spaces and a comment, and reports whether the line ends there.
func (p *yamlParser) atLineEnd() bool {
	p.skipSpaces()
	if p.char(0) == '#' {
		p.takeUntil("\n")
	}
	return p.char(0) == '\n' || p.pos == len(p.src)
}

func (p *yamlParser) skipBlank() {
	for p.atLineEnd() && p.take('\n') {
	}
}

// column returns the column of pos, and whether only indentation comes before pos.
func (p *yamlParser) column() (column int, first bool) {
	before := p.src[strings.LastIndexByte(p.src[:p.pos], '\n')+1 : p.pos]
	first = strings.TrimLeft(before, " \t") == ""
	if first && p.depth > 0 && strings.Contains(before, "\t") {
		p.fail("a tab cannot indent; use spaces")
	}
	return len(before), first
}

// block reads a value inside a block collection, whose entries start in column
// parent. If compact is set, a nested collection may start on the current line, as in
// "- a: b". If underKey is set, a list need not be indented further than parent.
func (p *yamlParser) block(parent int, compact, underKey bool) *yamlValue {
	var outer properties // properties on earlier lines belong to a collection, not to its first key
	for {
		after := p.pos
		p.skipBlank()
		column, first := p.column()
		isItem := p.atIndicator('-')
		nested := !first || column > parent
		listUnderKey := underKey && isItem && column == parent
		if p.atDocumentEnd() || !nested && !listUnderKey {
			return p.applyProperties(p.empty(after), outer)
		}
		mayOpen := first || compact
		switch {
		case mayOpen && isItem:
			return p.applyProperties(p.blockList(column), outer)
		case mayOpen && p.atIndicator('?'):
			return p.applyProperties(p.blockMap(column, nil), outer)
		}
		start := p.pos
		inner := p.properties()
		if p.atLineEnd() {
			outer = p.joinProperties(outer, inner)
			continue
		}
		v := p.content(parent)
		if !p.atColon(start) {
			return p.applyProperties(v, p.joinProperties(outer, inner))
		}
		if !mayOpen {
			p.fail(`unexpected ":"; quote the value if it is text`)
		}
		return p.applyProperties(p.blockMap(column, p.applyProperties(v, inner)), outer)
	}
}

// content reads a value other than a block collection, without its properties.
func (p *yamlParser) content(parent int) *yamlValue {
	if c := p.char(0); c == '|' || c == '>' {
		return p.blockScalar(parent)
	}
	return p.inline(parent, false)
}

// atColon reports whether a colon follows, which makes the text since start a key.
func (p *yamlParser) atColon(start int) bool {
	p.skipSpaces()
	if !p.atIndicator(':') {
		return false
	}
	if strings.Contains(p.src[start:p.pos], "\n") {
		p.fail(`unexpected ":"; check the indentation, and the line before`)
		return false
	}
	return true
}

// atEntry moves to the next content and reports whether that content starts in column.
func (p *yamlParser) atEntry(column int) bool {
	p.skipBlank()
	if p.atDocumentEnd() {
		return false
	}
	found, first := p.column()
	if !first {
		p.fail("unexpected text after a value")
	} else if found > column {
		p.fail("the indentation matches no line above")
	}
	return p.err == nil && found == column
}

// enter starts a collection. The caller ends the collection with leave.
func (p *yamlParser) enter(kind yamlKind) *yamlValue {
	p.depth++
	if p.depth > p.limits.depth {
		p.fail(fmt.Sprintf("nested more than %d deep", p.limits.depth))
	}
	return p.newValue(kind, p.pos)
}

func (p *yamlParser) leave() { p.depth-- }

func (p *yamlParser) blockList(column int) *yamlValue {
	list := p.enter(listKind)
	defer p.leave()
	for p.take('-') {
		list.items = append(list.items, p.block(column, true, false))
		if !p.atEntry(column) || !p.atIndicator('-') {
			break
		}
	}
	return list
}

// blockMap reads a mapping, whose first key may have been read already.
func (p *yamlParser) blockMap(column int, key *yamlValue) *yamlValue {
	m := p.enter(mapKind)
	defer p.leave()
	for more := true; more; more, key = p.atEntry(column), nil {
		explicit := key == nil && p.atIndicator('?')
		if explicit {
			p.pos++
			key = p.block(column, true, true)
		} else if key == nil {
			start, props := p.pos, p.properties()
			key = p.applyProperties(p.inline(column, false), props)
			if !p.atColon(start) {
				p.failAt(start, `expected "key: value"`)
			}
		}
		hasValue := !explicit || p.atEntry(column) && p.atIndicator(':') // "? key" may stand alone
		if hasValue && p.take(':') {
			p.addMember(m, key, p.block(column, explicit, true))
		} else {
			p.addMember(m, key, p.applyProperties(p.empty(p.pos), properties{}))
		}
	}
	return m
}

// inline reads a value of a kind that may also stand inside [] or {}.
func (p *yamlParser) inline(parent int, inFlow bool) *yamlValue {
	switch c := p.char(0); {
	case c == '[':
		return p.flowCollection(listKind, ']')
	case c == '{':
		return p.flowCollection(mapKind, '}')
	case c == '"' || c == '\'':
		return p.quoted(c)
	case c == '*':
		return p.alias()
	case strings.IndexByte(",]}#&!|>%@`", c) >= 0 || p.atIndicator('-') || p.atIndicator('?') || p.atIndicator(':'):
		p.fail("a value cannot start with this character; quote it, or check the indentation")
	}
	return p.plain(parent, inFlow)
}

func (p *yamlParser) flowCollection(kind yamlKind, closer byte) *yamlValue {
	v := p.enter(kind)
	defer p.leave()
	p.pos = min(p.pos+1, len(p.src))
	for p.skipBlank(); !p.take(closer); p.skipBlank() {
		if p.atDocumentEnd() {
			p.failAt(v.start, "no closing "+string(closer))
			break
		}
		p.flowEntry(v)
		p.skipBlank()
		if !p.take(',') && p.char(0) != closer && !p.atDocumentEnd() {
			p.fail("expected a comma or " + string(closer))
		}
	}
	return v
}

func (p *yamlParser) flowEntry(in *yamlValue) {
	if p.char(0) == ',' {
		p.fail("expected a value before the comma")
	}
	explicit := p.take('?')
	key := p.flowValue()
	p.skipBlank()
	hasValue := p.take(':')
	if in.kind == listKind && !explicit && !hasValue {
		in.items = append(in.items, key)
		return
	}
	if in.kind == listKind { // [a: b] is short for [{a: b}]
		pair := p.newValue(mapKind, key.start)
		in.items, in = append(in.items, pair), pair
	}
	if hasValue {
		p.addMember(in, key, p.flowValue())
	} else {
		p.addMember(in, key, p.applyProperties(p.empty(p.pos), properties{}))
	}
}

func (p *yamlParser) flowValue() *yamlValue {
	var props properties
	after := p.pos
	for p.skipBlank(); p.char(0) == '&' || p.char(0) == '!'; p.skipBlank() {
		props = p.joinProperties(props, p.properties())
		after = p.pos
	}
	if strings.IndexByte(",]}:", p.char(0)) >= 0 || p.atDocumentEnd() {
		return p.applyProperties(p.empty(after), props)
	}
	return p.applyProperties(p.inline(-1, true), props)
}

// properties reads the anchor and the tag on the current line.
func (p *yamlParser) properties() (props properties) {
	for ; ; p.skipSpaces() {
		switch {
		case p.take('&'):
			props = p.joinProperties(props, properties{anchor: p.anchorName(), before: p.total})
		case p.char(0) == '!':
			props = p.joinProperties(props, properties{tag: p.tag()})
		default:
			return props
		}
	}
}

func (p *yamlParser) joinProperties(a, b properties) properties {
	if a.anchor != "" && b.anchor != "" || a.tag != "" && b.tag != "" {
		p.fail("a value has two anchors or two tags")
	}
	if b.anchor != "" {
		a.anchor, a.before = b.anchor, b.before
	}
	a.tag += b.tag
	return a
}

func (p *yamlParser) anchorName() string {
	name := p.takeUntil(" \t\n,]}:")
	if name == "" || !consistsOf(name, alphanumeric+"_-") || p.char(0) == ':' && !isBlank(p.char(1)) {
		p.fail("the name of an anchor takes only letters, digits, _ and -; quote the value if it is text")
	}
	return name
}

// tag returns the tag with its handle expanded.
func (p *yamlParser) tag() string {
	tag := p.takeUntil(" \t\n")
	if verbatim, ok := strings.CutPrefix(tag, "!<"); ok && strings.HasSuffix(verbatim, ">") {
		return strings.TrimSuffix(verbatim, ">")
	}
	handle := tag[:strings.IndexByte(tag[1:], '!')+2]
	prefix, ok := p.handles[handle]
	name, err := url.PathUnescape(tag[len(handle):])
	if !ok || err != nil || !consistsOf(tag, alphanumeric+"_-;/?:@&=+$.!~*'()%") {
		p.fail("invalid tag; quote the value if it is text")
	}
	return prefix + name
}

func (p *yamlParser) alias() *yamlValue {
	p.pos++
	target, ok := p.anchors[p.anchorName()]
	if !ok {
		p.fail("an alias names no earlier anchor; quote the value if it is text")
		return p.empty(p.pos)
	}
	p.countAlias(target.size)
	return &yamlValue{kind: aliasKind, items: []*yamlValue{target.value}}
}

// applyProperties completes a value: it follows an alias, gives a scalar its type, and
// records an anchor.
func (p *yamlParser) applyProperties(v *yamlValue, props properties) *yamlValue {
	if v.kind == aliasKind {
		if props != (properties{}) {
			p.fail("an alias cannot have an anchor or a tag")
		}
		return v.items[0]
	}
	if !v.resolve(props.tag) {
		p.failAt(v.start, "the value does not fit its tag")
	}
	p.count(yamlSize{1, len(v.text)})
	if props.anchor != "" {
		p.anchors[props.anchor] = anchor{v, yamlSize{p.total.values - props.before.values, p.total.bytes - props.before.bytes}}
	}
	return v
}

// addMember adds a key and its value. As in kubectl, the later of two equal keys
// wins, even if the later one comes from a merge key (<<).
func (p *yamlParser) addMember(m, key, value *yamlValue) {
	switch {
	case key.kind == nullKind || key.kind == listKind || key.kind == mapKind:
		p.failAt(key.start, "a key must be a string, a number or a boolean")
	case !key.isMergeKey:
		m.items = append(m.items, key, value)
	case value.kind == mapKind:
		m.items = append(m.items, value.items...)
	case value.kind == listKind:
		for i := len(value.items) - 1; i >= 0; i-- { // among merged mappings, the earlier one wins
			if value.items[i].kind != mapKind {
				p.failAt(key.start, "<< takes a mapping or a list of them")
			}
			m.items = append(m.items, value.items[i].items...)
		}
	default:
		p.failAt(key.start, "<< takes a mapping or a list of them")
	}
}

// empty returns the null that stands for a value left out at pos.
func (p *yamlParser) empty(pos int) *yamlValue { return p.newValue(plainKind, pos) }

// foldSpace consumes white space inside a scalar, and returns the text that it stands
// for. Space within a line stays, one line break becomes a space, and several line
// breaks become one fewer.
func (p *yamlParser) foldSpace() (folded string, breaks int) {
	start := p.pos
	for p.skipSpaces(); p.take('\n'); p.skipSpaces() {
		breaks++
	}
	switch breaks {
	case 0:
		return p.src[start:p.pos], 0
	case 1:
		return " ", 1
	}
	return strings.Repeat("\n", breaks-1), breaks
}

// plain reads a scalar without quotes. The scalar continues on lines that are indented
// further than parent.
func (p *yamlParser) plain(parent int, inFlow bool) *yamlValue {
	v := p.newValue(plainKind, p.pos)
	var text strings.Builder
	for gap := ""; p.char(0) != '#' && !p.atDocumentEnd(); {
		start := p.pos
		for !p.atWordEnd(inFlow) {
			p.pos++
		}
		if p.pos == start {
			break
		}
		text.WriteString(gap)
		text.WriteString(p.src[start:p.pos])
		v.end = p.pos
		var breaks int
		gap, breaks = p.foldSpace()
		if breaks > 0 && !inFlow && p.indentation() <= parent {
			break
		}
	}
	v.text, p.pos = text.String(), v.end
	return v
}

func (p *yamlParser) atWordEnd(inFlow bool) bool {
	atFlowIndicator := inFlow && strings.IndexByte(",[]{}", p.char(0)) >= 0
	return atFlowIndicator || isBlank(p.char(0)) || p.atIndicator(':')
}

// indentation counts the spaces at the start of the current line.
func (p *yamlParser) indentation() int {
	line := p.src[strings.LastIndexByte(p.src[:p.pos], '\n')+1:]
	return len(line) - len(strings.TrimLeft(line, " "))
}

func (p *yamlParser) quoted(quote byte) *yamlValue {
	v := p.newValue(stringKind, p.pos)
	p.pos++
	var text strings.Builder
	for {
		switch c := p.char(0); {
		case p.atDocumentEnd():
			p.failAt(v.start, "no closing quote")
			return v
		case c == '\'' && quote == '\'' && p.char(1) == '\'':
			text.WriteByte('\'')
			p.pos += 2
		case c == quote:
			p.pos++
			v.text, v.end = text.String(), p.pos
			return v
		case c == '\\' && quote == '"':
			p.pos++
			text.WriteString(p.escape())
		case isBlank(c):
			gap, _ := p.foldSpace()
			text.WriteString(gap)
		default:
			text.WriteByte(c)
			p.pos++
		}
	}
}

// escape reads what follows a backslash.
func (p *yamlParser) escape() string {
	const (
		names    = "0abt\tnvfre \"'/\\N_LP"
		meanings = "\x00\a\b\t\t\n\v\f\r\x1b \"'/\\\u0085\u00a0\u2028\u2029"
	)
	if p.char(0) == '\n' {
		_, breaks := p.foldSpace()
		return strings.Repeat("\n", breaks-1)
	}
	if i := strings.IndexByte(names, p.char(0)); i >= 0 {
		p.pos++
		return string([]rune(meanings)[i])
	}
	r := p.codePoint()
	if utf16.IsSurrogate(r) && p.take('\\') { // JSON writes a character beyond U+FFFF as two escapes
		r = utf16.DecodeRune(r, p.codePoint())
		if r == utf8.RuneError {
			r = -1
		}
	}
	if !utf8.ValidRune(r) {
		p.fail(`invalid escape; write a backslash as \\, or use single quotes`)
	}
	return string(r)
}

// codePoint reads x, u or U and the hex digits that follow. It returns -1 if they are invalid.
func (p *yamlParser) codePoint() rune {
	i := strings.IndexByte("xuU", p.char(0))
	if i < 0 {
		return -1
	}
	end := p.pos + 1 + 2<<i
	code, err := strconv.ParseUint(p.src[p.pos+1:min(end, len(p.src))], 16, 31)
	if err != nil || end > len(p.src) {
		return -1
	}
	p.pos = end
	return rune(code)
}

// blockScalar reads a scalar that starts with | or >.
func (p *yamlParser) blockScalar(parent int) *yamlValue {
	v := p.newValue(stringKind, p.pos)
	folds := p.char(0) == '>'
	chomping, indent := p.blockHeader(parent)
	v.end = p.pos
	var text strings.Builder
	breaks, lastFolds := 0, false // the line breaks since the last text, and whether that text may be joined
	for p.take('\n') {
		lineStart := p.pos
		line := p.takeUntil("\n")
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		if indent == 0 && spaces < len(line) {
			indent = max(spaces, parent+1, 1)
		}
		if spaces == len(line) && (indent == 0 || spaces <= indent) {
			breaks += p.breakAhead()
			continue
		}
		if spaces < indent {
			p.pos = lineStart - 1
			break
		}
		thisFolds := folds && !isBlank(line[indent])
		if lastFolds && thisFolds {
			breaks--
			if breaks == 0 {
				text.WriteByte(' ')
			}
		}
		text.WriteString(strings.Repeat("\n", breaks))
		text.WriteString(line[indent:])
		breaks, lastFolds, v.end = p.breakAhead(), thisFolds, p.pos
	}
	switch chomping {
	case '-':
		breaks = 0
	case 0:
		breaks = min(breaks, 1, text.Len()) // no text, no line break
	}
	v.text = text.String() + strings.Repeat("\n", breaks)
	return v
}

// breakAhead returns 1 if a line break follows, and 0 at the end of the text.
func (p *yamlParser) breakAhead() int { return min(1, len(p.src)-p.pos) }

// blockHeader reads what follows | or >. Chomping is '+' to keep the final line breaks,
// '-' to remove them, and 0 to keep one. The indent is 0 unless the header gives it.
func (p *yamlParser) blockHeader(parent int) (chomping byte, indent int) {
	for p.pos++; ; p.pos++ {
		switch c := p.char(0); {
		case (c == '+' || c == '-') && chomping == 0:
			chomping = c
		case '1' <= c && c <= '9' && indent == 0:
			indent = max(parent, 0) + int(c-'0')
		default:
			if !p.atLineEnd() {
				p.fail("unexpected text after | or >; quote the value if it is text")
			}
			return chomping, indent
		}
	}
}
