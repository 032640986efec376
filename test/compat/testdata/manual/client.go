package main

import (
	"fmt"
	"io"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
)

func useClient(client *api.Client) {
	defer client.Close()
	var _ *messages.ApplyResponse = must(client.Apply(ctx, &messages.ApplyRequest{}))
	var _ *messages.PreviewResponse = must(client.Preview(ctx, &messages.PreviewRequest{}))
	var _ *messages.ActResponse = must(client.Act(ctx, &messages.ActRequest{}))
	var _ *messages.RemovePoolResponse = must(client.RemovePool(ctx, &messages.RemovePoolRequest{}))
	var _ *messages.ListServicesResponse = must(client.ListServices(ctx, &messages.ListServicesRequest{}))
	var _ *messages.WhyResponse = must(client.Why(ctx, &messages.WhyRequest{}))
	var _ *messages.ListTasksResponse = must(client.ListTasks(ctx, &messages.ListTasksRequest{}))
	var _ *messages.ListNodesResponse = must(client.ListNodes(ctx, &messages.ListNodesRequest{}))
	var _ *messages.ListPoolsResponse = must(client.ListPools(ctx, &messages.ListPoolsRequest{}))
	var _ *messages.ListEndpointsResponse = must(client.ListEndpoints(ctx, &messages.ListEndpointsRequest{}))
	var _ *messages.ListEventsResponse = must(client.ListEvents(ctx, &messages.ListEventsRequest{}))
	var _ *messages.GetQueuesResponse = must(client.GetQueues(ctx, &messages.GetQueuesRequest{}))
	var _ *messages.GetTreeResponse = must(client.GetTree(ctx, &messages.GetTreeRequest{}))
	var _ *messages.GetOverviewResponse = must(client.GetOverview(ctx, &messages.GetOverviewRequest{}))
	var _ *messages.GetNodeMapResponse = must(client.GetNodeMap(ctx, &messages.GetNodeMapRequest{}))
	var _ *messages.ListServersResponse = must(client.ListServers(ctx, &messages.ListServersRequest{}))
	var _ *messages.RemoveServerResponse = must(client.RemoveServer(ctx, &messages.RemoveServerRequest{}))
	var _ *messages.ChangeNodeResponse = must(client.ChangeNode(ctx, &messages.ChangeNodeRequest{}))
	var _ *messages.CreateTokenResponse = must(client.CreateToken(ctx, &messages.CreateTokenRequest{}))
	var _ *messages.ListTokensResponse = must(client.ListTokens(ctx, &messages.ListTokensRequest{}))
	var _ *messages.RevokeTokenResponse = must(client.RevokeToken(ctx, &messages.RevokeTokenRequest{}))
	var _ *messages.SetSecretResponse = must(client.SetSecret(ctx, &messages.SetSecretRequest{}))
	var _ *messages.ListSecretsResponse = must(client.ListSecrets(ctx, &messages.ListSecretsRequest{}))
	var _ *messages.RemoveSecretResponse = must(client.RemoveSecret(ctx, &messages.RemoveSecretRequest{}))
	var _ *messages.ListVolumesResponse = must(client.ListVolumes(ctx, &messages.ListVolumesRequest{}))
	var _ *messages.ForgetVolumeResponse = must(client.ForgetVolume(ctx, &messages.ForgetVolumeRequest{}))
	var _ int = must(client.Exec(ctx, &messages.StartExecRequest{}, api.ExecStreams{}))
	check(client.Backup(ctx, io.Discard))
	for logs := must(client.Logs(ctx, &messages.LogsRequest{})); logs.Receive(); {
		fmt.Println(logs.Msg())
	}
}
