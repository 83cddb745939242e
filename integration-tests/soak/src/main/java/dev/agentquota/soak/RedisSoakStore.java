package dev.agentquota.soak;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.soak.SoakCluster.ServerProcess;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Stream;

/** A Redis server that writes each change to its append-only file before it replies. */
final class RedisSoakStore implements SoakStore {
    private final SoakCluster cluster;
    private final List<String> command;
    private final int port = SoakCluster.findFreePort();
    private final Deque<ServerProcess> servers = new ArrayDeque<>();
    private int dataLossCount;

    RedisSoakStore(SoakCluster cluster, List<String> command) throws IOException {
        this.cluster = cluster;
        this.command = command;
    }

    @Override
    public List<String> getNodeArguments(boolean isFirstNode) {
        return List.of(
                "--agent-quota.store=redis",
                "--soak.absent-key="
                        + (isFirstNode
                                ? ""
                                : SoakSettings
                                        .LOW_WEIGHT_KEY), // Fair shares must hold even if a key calls one node only.
                "--agent-quota.redis.timeout=1s", // A heavily loaded machine must not be treated as an outage.
                "--spring.data.redis.host=" + SoakCluster.LOOPBACK,
                "--spring.data.redis.port=" + port);
    }

    @Override
    public void start() throws IOException, InterruptedException {
        List<String> options = List.of(
                "--bind",
                SoakCluster.LOOPBACK,
                "--port",
                "" + port,
                "--save",
                "",
                "--appendonly",
                "yes",
                "--appendfsync",
                "no",
                "--appendfilename",
                dataLossCount + ".aof");
        servers.push(cluster.startProcess(
                "redis-" + servers.size(),
                Stream.concat(command.stream(), options.stream()).toList()));
        servers.element().awaitOutput("Ready to accept");
    }

    @Override
    public void crash() throws InterruptedException {
        servers.element().kill();
    }

    /** The nodes reconnect (1.25 s), and wait for each other to replay lost writes (3 s). */
    @Override
    public long getRecoveryMillis() {
        return 4250;
    }

    @Override
    public boolean discardData() {
        dataLossCount++;
        return true;
    }

    @Override
    public long measureSizeBytes() throws IOException {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.setSoTimeout((int) SoakCluster.TIMEOUT.toMillis());
            socket.getOutputStream().write("INFO memory\r\nQUIT\r\n".getBytes(UTF_8));
            String response = new String(socket.getInputStream().readAllBytes(), UTF_8);
            return Long.parseLong(
                    SoakCluster.findMatch("used_memory:(\\d+)", response).orElseThrow(() -> new IOException(response)));
        }
    }
}
