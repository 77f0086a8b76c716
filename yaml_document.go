package kube

import "strings"

// parseYAML reads the first document of a kubeconfig, or of a plugin's answer.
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

// nextDocument reads one document of several, and stops at the start of the next.
// JSON objects may follow each other without a marker.
func (p *yamlParser) nextDocument() (*yamlValue, error) {
	root := p.document()
	if p.skipBlank(); p.char(0) == '{' && root.kind == mapKind && p.src[root.start] == '{' {
		return root, p.err
	}
	p.expectDocumentEnd()
	for ; p.atMarker("..."); p.skipBlank() {
		p.pos += 3
	}
	if !p.atDocumentEnd() && p.char(0) != '%' {
		p.fail("expected --- before the next document") // kubectl would drop the document silently
	}
	return root, p.err
}

func (p *yamlParser) document() *yamlValue {
	p.anchors, p.handles = map[string]anchor{}, map[string]string{"!": "!", "!!": standardTag}
	p.directives()
	p.checkCharacters()
	// Looking for a block collection costs the length of the line, which may hold many JSON objects.
	if p.skipBlank(); p.char(0) == '{' {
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
			if p.handles[words[1]] = words[2]; len(words[2]) > 256 { // every tag copies the prefix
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
	return ok && (rest == "" || isBlank(rest[0]) || rest[0] == '#' && marker == "---")
}

func (p *yamlParser) atMarker(marker string) bool { return p.isMarker(p.pos, marker) }

func (p *yamlParser) atEnd() bool { return p.pos == len(p.src) }

func (p *yamlParser) atDocumentEnd() bool { return p.atEnd() || p.atMarker("---") || p.atMarker("...") }

func (p *yamlParser) expectDocumentEnd() {
	if p.skipBlank(); !p.atDocumentEnd() {
		p.fail("unexpected text; check the indentation")
	}
}
