package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/messages"
)

// backupPartBytes is well below the 4 MiB that gRPC clients and Proto.Actor's remote take by default.
const backupPartBytes = 256 << 10

// BackupSource writes a backup file.
type BackupSource interface {
	WriteBackup(ctx context.Context, to io.Writer) error
}

// StreamBackup answers a BackupRequest as the API does. The data of a response is valid only until send returns.
func StreamBackup(ctx context.Context, source BackupSource, send func(*messages.BackupResponse) error) error {
	file := bufio.NewWriterSize(backupSender(send), backupPartBytes)
	if err := source.WriteBackup(ctx, file); err != nil {
		return err
	}
	return file.Flush()
}

// backupSender cuts a file into responses.
type backupSender func(*messages.BackupResponse) error

func (send backupSender) Write(data []byte) (sent int, err error) {
	for part := range slices.Chunk(data, backupPartBytes) {
		if err := send(&messages.BackupResponse{Data: part}); err != nil {
			return sent, err
		}
		sent += len(part)
	}
	return sent, nil
}

func (h *handler) backup(
	ctx context.Context, _ *messages.BackupRequest, stream *connect.ServerStream[messages.BackupResponse],
) error {
	source, ok := h.gateway.(BackupSource)
	if !ok {
		err := errors.New("this server takes no backups: ask the program that embeds it")
		return connect.NewError(connect.CodeUnimplemented, err)
	}
	return connectError(StreamBackup(ctx, source, stream.Send))
}
