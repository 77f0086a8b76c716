package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTableIsUpToDate(t *testing.T) {
	committed, err := os.ReadFile("../../fields_table.go")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(source(), string(committed)); diff != "" {
		t.Errorf("fields_table.go is stale, so run \"go generate\"; -want +got:\n%s", diff)
	}
}
