package keys

import (
	"strconv"

	"github.com/troupe/troupe/jobfile/internal/itemlist"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

// each is a value of the key each: a list, or the job that has one.
type each struct {
	itemlist.List
	job string
}

// itemSource is the key each as a map.
type itemSource struct {
	file, job string
	options   itemlist.Options
}

var itemSourceKind = record("", func(s *itemSource) []descriptor {
	return []descriptor{
		key("file", &s.file, filePath, "A file with one item on each line, relative to the job file."),
		key("header", &s.options.Header, boolean.withoutZero(),
			"The file is CSV or TSV with a header, and each column is `TROUPE_ITEM_<NAME>`. Default: `false`."),
		key("delimiter", &s.options.Delimiter, delimiter,
			"With `header`: the character between the columns, or `tab`. Default: whichever fits."),
		key("zero", &s.options.Zero, boolean.withoutZero(),
			"Each item of the file ends in a zero byte, and is any bytes. Default: `false`."),
		key("job", &s.job, identifier,
			"In place of `file`: the [same items as that job](pipelines.md), each once it has succeeded there."),
	}
}).
	exclusive("the items come from a file or from a job, not both", "file", "job").
	exclusive("header and zero cannot both be set, since a table is made of lines", "header", "zero")

var delimiter = scalar(verbatim.schema, func(f tree.Field) (rune, error) {
	value, err := itemlist.ParseDelimiter(f.Text)
	if err != nil {
		return 0, f.Errorf("%v", err)
	}
	return value, nil
})

func (s *Service) each() kind[*each] {
	schema := func() shape { return either(array(verbatim.schema()), itemSourceKind.schema()) }
	return kind[*each]{read: s.readEach, write: writeItems, schema: schema}
}

// eachOf is nil only if the key is not set.
func eachOf(s *Service) *each {
	if !s.Spec.Itemised && s.Spec.ItemsFrom == "" {
		return nil
	}
	return &each{List: itemlist.List{Items: s.Items}, job: s.Spec.ItemsFrom}
}

func (s *Service) setEach(e *each) {
	s.SetItems(e.Items)
	s.Spec.ItemsFrom = e.job
	s.Spec.Template.ItemFormat = e.Format
	s.Warnings = append(s.Warnings, e.Warnings...)
}

// SetItems sets the key each.
func (s *Service) SetItems(items []string) {
	s.Spec.Itemised = true
	s.Items = items
}

func writeItems(e *each, as form) any {
	switch {
	case e.job != "":
		return itemSourceKind.inline().write(&itemSource{job: e.job}, as)
	case as == forPlan:
		// The items are stored apart from the spec.
		return literal("[…]")
	}
	written := writeEach(verbatim, e.Items, as)
	for i, item := range e.Items {
		if n, err := strconv.Atoi(item); err == nil && strconv.Itoa(n) == item {
			written[i] = n
		}
	}
	return written
}

func (s *Service) readEach(f tree.Field) (*each, error) {
	if f.IsMap() {
		return s.readItemSource(f)
	}
	if !f.IsList() {
		return &each{}, f.Want("a list, or {file: items.txt}")
	}
	var set itemlist.Set
	for _, element := range f.Elements() {
		item, err := element.Verbatim()
		if err == nil || element.Null {
			err = set.Add(item, element)
		}
		if err != nil {
			return &each{}, err
		}
	}
	return &each{List: set.List(f)}, nil
}

func (s *Service) readItemSource(f tree.Field) (*each, error) {
	from, err := itemSourceKind.read(f)
	switch {
	case err != nil:
		return &each{}, err
	case from.job != "" && from.options != itemlist.Options{}:
		return &each{}, f.Errorf("takes only job: header, delimiter and zero describe a file")
	case from.job != "":
		return &each{job: from.job}, nil
	case from.file == "" || from.file == source.Stdin:
		return &each{}, f.Errorf("needs the name of a file, as in {file: items.txt}")
	case from.options.Delimiter != 0 && !from.options.Header:
		return &each{}, f.Errorf("has a delimiter, which needs header: true")
	}
	list, err := itemlist.Read(source.Resolve(s.origin.Base, from.file), nil, from.options)
	if err != nil {
		return &each{}, f.Errorf("%v", err)
	}
	return &each{List: list}, nil
}
