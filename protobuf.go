package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"reflect"
	"strings"
)

// This file lets lists and watches use protobuf, which costs the server half as much as JSON, and
// lets the client skip a field by its length. A protobufBody turns the response into JSON that has
// only what T declares, so the code that reads responses knows one format.
//
// An object comes in an envelope: "k8s\x00", and a message {1: {2: kind}, 2: the object, 3 and 4: empty}.
// A list is the object {1: ListMeta, 2: each item}. A watch is a row of frames, each a length of four
// bytes and the message {1: type, 2: {1: an envelope}}. See pkg/runtime/serializer/protobuf/protobuf.go
// and pkg/apis/meta/v1/watch.go in k8s.io/apimachinery (0.29 to 0.37).

const (
	protobufType  = "application/vnd.kubernetes.protobuf"
	protobufMagic = "k8s\x00"
)

var errMalformedProtobuf = errors.New("malformed protobuf")

// A planKey is all that the plan for an object depends on.
type planKey struct {
	shape   *shape
	message string
	filters bool // a filter in the client may read the annotations
}

// acceptProtobuf has the request of a list or a watch prefer protobuf, if that is sure to give the same T as JSON.
func (c *Client) acceptProtobuf(s scope, req *request) {
	s.warnOfUnknownKeys(context.Background(), s.kind)
	root, builtIn := fieldsOf(s.kind)
	// The Accept header is already set if only metadata is needed, which every kind has in protobuf.
	jsonType, _, _ := strings.Cut(req.accept, ",")
	if s.wholeObjects || s.kind.Name == "" || !builtIn && jsonType == "" {
		return
	}
	item := c.planFor(planKey{s.shape, root.typ, len(s.filters) > 0})
	if item == nil {
		return
	}
	if jsonType == "" {
		req.accept = "application/json"
	}
	req.accept = protobufType + strings.TrimPrefix(jsonType, "application/json") + "," + req.accept
	req.transcode = func(resp *http.Response) {
		if !strings.HasPrefix(resp.Header.Get("Content-Type"), protobufType) {
			return
		}
		body := &protobufBody{Closer: resp.Body, src: bufio.NewReaderSize(resp.Body, 32<<10), client: c, item: item}
		body.next = body.start
		if req.query.Has("watch") && resp.StatusCode/100 == 2 {
			body.next = body.event
		}
		resp.Body = body
	}
}

// planFor returns nil if the type needs JSON.
func (c *Client) planFor(key planKey) *plan {
	known, ok := c.memo.Load(key)
	if !ok {
		known, _ = c.memo.LoadOrStore(key, newPlan(key))
	}
	return known.(*plan)
}

// ownPlan returns the plan for one of the library's own types.
func (c *Client) ownPlan(t reflect.Type, message string) *plan {
	return c.planFor(planKey{shape: c.targetOf(t).shape, message: message})
}

// A protobufBody is the JSON for a response in protobuf. It reads one item or event at a time.
type protobufBody struct {
	io.Closer
	transcoder // its out has the JSON that has not been read yet, from the offset sent

	src    *bufio.Reader
	client *Client
	item   *plan

	next    func() error // appends the next piece of JSON; io.EOF after the last
	err     error
	sent    int
	offset  int64 // how much of src has been used
	listEnd int64 // the offset at which the list ends
	items   int
	large   bytes.Buffer // for a value that does not fit into src's buffer
}

func (b *protobufBody) Read(p []byte) (int, error) {
	for b.sent == len(b.out) && b.err == nil {
		b.out, b.sent = b.out[:0], 0
		if b.err = b.next(); b.err != nil && b.err != io.EOF {
			b.out = nil
		}
	}
	if b.sent == len(b.out) {
		return 0, b.err
	}
	n := copy(p, b.out[b.sent:])
	b.sent += n
	return n, nil
}

// start reads the envelope of a response up to its object.
func (b *protobufBody) start() error {
	if magic, err := b.take(uint64(len(protobufMagic))); err != nil || string(magic) != protobufMagic {
		return cmp.Or(err, errMalformedProtobuf)
	}
	number, typeMeta, err := b.field()
	if err != nil {
		return err
	}
	kind := string(findField(typeMeta, 2))
	objectNumber, size, err := b.header()
	switch {
	case err != nil:
		return err
	case number != 1 || objectNumber != 2:
		return errMalformedProtobuf
	case strings.HasSuffix(kind, "List"):
		b.listEnd, b.next = b.offset+int64(size), b.listMetadata
		return nil
	}
	object, err := b.take(size)
	if err != nil {
		return err
	}
	b.next = b.finish
	return b.appendObject(b.planOf(kind), object)
}

func (b *protobufBody) planOf(kind string) *plan {
	if kind == "Status" {
		return b.client.ownPlan(reflect.TypeFor[status](), "Status")
	}
	return b.item
}

func (b *protobufBody) listMetadata() error {
	number, data, err := b.field()
	if err != nil {
		return err
	}
	if number != 1 {
		return errMalformedProtobuf
	}
	b.out, b.next = append(b.out, `{"metadata":`...), b.listItem
	err = b.appendObject(b.client.ownPlan(reflect.TypeFor[listMeta](), "ListMeta"), data)
	b.out = append(b.out, `,"items":[`...)
	return err
}

func (b *protobufBody) listItem() error {
	if b.offset == b.listEnd {
		b.out = append(b.out, "]}"...)
		return b.finish()
	}
	number, data, err := b.field()
	if err != nil {
		return err
	}
	if number != 2 || b.offset > b.listEnd {
		return errMalformedProtobuf
	}
	if b.items++; b.items > 1 {
		b.out = append(b.out, ',')
	}
	return b.appendObject(b.item, data)
}

// finish reads the end of the envelope, and then of the response, where gzip has its checksum.
func (b *protobufBody) finish() error {
	for want := uint64(3); want <= 4; want++ {
		if number, _, err := b.field(); err != nil {
			return err
		} else if number != want {
			return errMalformedProtobuf
		}
	}
	if _, err := b.src.ReadByte(); err != nil {
		return err
	}
	return errMalformedProtobuf
}

// event turns the next frame of a watch into a line.
func (b *protobufBody) event() error {
	if _, err := b.src.Peek(1); err != nil {
		return err // an end between two frames is a clean one
	}
	frame, err := b.take(4)
	if err == nil {
		frame, err = b.take(uint64(binary.BigEndian.Uint32(frame)))
	}
	if err == nil {
		err = b.appendEvent(frame)
	} else if err != errTooLarge {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return nil
}

func (b *protobufBody) appendEvent(frame []byte) error {
	envelope, ok := bytes.CutPrefix(findField(findField(frame, 2), 1), []byte(protobufMagic))
	object := findField(envelope, 2)
	if !ok || object == nil {
		return errMalformedProtobuf
	}
	b.out = append(appendString(append(b.out, `{"type":`...), findField(frame, 1)), `,"object":`...)
	err := b.appendObject(b.planOf(string(findField(findField(envelope, 1), 2))), object)
	b.out = append(b.out, "}\n"...)
	return err
}

// field reads a field that has a length. Its data is valid until the next read.
func (b *protobufBody) field() (number uint64, data []byte, err error) {
	number, size, err := b.header()
	if err == nil {
		data, err = b.take(size)
	}
	return number, data, err
}

// header reads the number and the length of a field.
func (b *protobufBody) header() (number, size uint64, err error) {
	text, err := b.src.Peek(1 + binary.MaxVarintLen64)
	size, n := binary.Uvarint(text[min(1, len(text)):])
	switch {
	case n == 0 && err != nil:
		return 0, 0, unexpectedEOF(err)
	case n <= 0 || text[0]&7 != wireBytes || size > math.MaxInt64/2:
		return 0, 0, errMalformedProtobuf
	}
	number = uint64(text[0] >> 3)
	_, err = b.take(uint64(1 + n))
	return number, size, err
}

// take returns the next bytes of the response, which are valid until the next read.
func (b *protobufBody) take(size uint64) (data []byte, err error) {
	if size > maxObjectSize {
		return nil, errTooLarge
	}
	b.offset += int64(size)
	if int(size) > b.src.Size() {
		b.large.Reset()
		_, err = io.CopyN(&b.large, b.src, int64(size))
		return b.large.Bytes(), unexpectedEOF(err)
	}
	data, err = b.src.Peek(int(size))
	_, _ = b.src.Discard(len(data)) // they are in the buffer
	return data, unexpectedEOF(err)
}

func unexpectedEOF(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}
