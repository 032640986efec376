package cli

import (
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/jobfile/jobschema"
)

func (a *app) schema() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of job files, for editors.",
		Long: `Print the JSON Schema of job files. Editors with the YAML language server then complete, explain and
check the keys of a file that begins with:

  # yaml-language-server: $schema=troupe.schema.json`,
		Example: "  troupe schema >troupe.schema.json",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			text, err := jobschema.Text()
			if err == nil {
				_, err = a.Out.Write(text)
			}
			return err
		},
	}
}
