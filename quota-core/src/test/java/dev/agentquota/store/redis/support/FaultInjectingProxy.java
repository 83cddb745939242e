package dev.agentquota.store.redis.support;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;

/** A loopback TCP proxy in front of a test server that drops, delays or holds traffic on demand. */
public final class FaultInjectingProxy implements AutoCloseable {
    /** The fault to inject on the next request that contains the trigger text. */
    public enum Fault {
        /** The server executes the request, and the connection is closed instead of forwarding the reply. */
        CLOSE_BEFORE_REPLY,
        /** The server executes the request, and all traffic is dropped until {@link #resumeTraffic}. */
        LOSE_REPLY,
        /**
         * The request is held until {@link #deliverHeldRequest}, and all traffic is dropped until {@link
         * #resumeTraffic}.
         */
        HOLD_REQUEST
    }

    private record FaultTrigger(String text, Fault fault) {}

    private final ServerSocket listener;
    private final int targetPort;
    private final List<Socket> sockets = new CopyOnWriteArrayList<>();
    private final AtomicReference<FaultTrigger> trigger = new AtomicReference<>();
    private volatile boolean stalled;
    private volatile byte[] heldRequest;
    private volatile Duration requestDelay = Duration.ZERO;

    public FaultInjectingProxy(RedisServer server) throws IOException {
        this(server.port);
    }

    public FaultInjectingProxy(int targetPort) throws IOException {
        this.targetPort = targetPort;
        listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
        startDaemonThread(() -> {
            while (!listener.isClosed()) {
                Socket client = listener.accept();
                startDaemonThread(() -> {
                    try (client) {
                        Socket upstream = new Socket(InetAddress.getLoopbackAddress(), targetPort);
                        sockets.addAll(List.of(client, upstream));
                        Connection connection = new Connection();
                        startDaemonThread(() -> connection.forwardBytes(upstream, client, false));
                        return connection.forwardBytes(client, upstream, true);
                    }
                });
            }
            return null;
        });
    }

    private static void startDaemonThread(Callable<Void> work) {
        Thread thread = new Thread(new FutureTask<>(work), "proxy");
        thread.setDaemon(true);
        thread.start();
    }

    private final class Connection {
        /** Once a connection has dropped bytes it drops all later ones, like a connection whose peer is unreachable. */
        private volatile boolean dropping;

        private volatile Fault triggeredFault;

        Void forwardBytes(Socket from, Socket to, boolean isRequestDirection) throws IOException {
            try (from;
                    to) {
                to.setTcpNoDelay(true);
                byte[] buffer = new byte[1 << 16];
                for (int byteCount; (byteCount = from.getInputStream().read(buffer)) > 0; ) {
                    FaultTrigger currentTrigger = trigger.get();
                    if (isRequestDirection
                            && currentTrigger != null
                            && new String(buffer, 0, byteCount, ISO_8859_1).contains(currentTrigger.text)) {
                        trigger.set(null);
                        triggeredFault = currentTrigger.fault;
                        heldRequest = Arrays.copyOf(buffer, byteCount);
                    }
                    if (!isRequestDirection && triggeredFault == Fault.CLOSE_BEFORE_REPLY) {
                        return null;
                    }
                    if (!dropping && triggeredFault == (isRequestDirection ? Fault.HOLD_REQUEST : Fault.LOSE_REPLY)) {
                        stalled = true;
                    }
                    dropping = dropping || stalled;
                    if (!dropping) {
                        LockSupport.parkNanos(isRequestDirection ? requestDelay.toNanos() : 0);
                        to.getOutputStream().write(buffer, 0, byteCount);
                    }
                }
                return null;
            }
        }
    }

    public int getPort() {
        return listener.getLocalPort();
    }

    public String getUri() {
        return "redis://127.0.0.1:" + listener.getLocalPort();
    }

    public void injectFaultOnRequest(String text, Fault fault) {
        trigger.set(new FaultTrigger(text, fault));
    }

    public void delayRequests(Duration requestDelay) {
        this.requestDelay = requestDelay;
    }

    /** Keeps accepting connections and bytes, but forwards nothing. */
    public void stallTraffic() {
        stalled = true;
    }

    /** Resumes forwarding, except on connections that have dropped bytes. */
    public void resumeTraffic() {
        stalled = false;
    }

    /** Sends Redis the request that triggered the last fault, and waits for the reply. */
    public void deliverHeldRequest() throws IOException {
        try (Socket upstream = new Socket(InetAddress.getLoopbackAddress(), targetPort)) {
            upstream.getOutputStream().write(heldRequest);
            assertThat((char) upstream.getInputStream().read()).isIn('$', '*');
        }
    }

    @Override
    public void close() {
        try {
            listener.close();
            for (Socket socket : sockets) {
                socket.close();
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
