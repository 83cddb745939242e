package dev.agentquota.web.reactive;

import org.reactivestreams.Publisher;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * A response that notifies a listener just before its last bytes are written. A client can receive them and send its
 * next request before the server's write completes. A chunked response ends after the filters, without notification.
 */
final class EndNotifyingReactiveResponse extends ServerHttpResponseDecorator {
    private final Runnable endListener;
    private long writtenByteCount;

    EndNotifyingReactiveResponse(ServerHttpResponse response, Runnable endListener) {
        super(response);
        this.endListener = endListener;
    }

    @Override
    public Mono<Void> writeWith(Publisher<? extends DataBuffer> body) {
        return super.writeWith(
                body instanceof Mono<? extends DataBuffer> singleBuffer
                        ? singleBuffer.doOnSuccess(buffer -> endListener.run())
                        : countBytes(body));
    }

    @Override
    public Mono<Void> writeAndFlushWith(Publisher<? extends Publisher<? extends DataBuffer>> body) {
        return super.writeAndFlushWith(Flux.from(body).map(this::countBytes));
    }

    private Flux<? extends DataBuffer> countBytes(Publisher<? extends DataBuffer> buffers) {
        return Flux.from(buffers).doOnNext(buffer -> {
            writtenByteCount += buffer.readableByteCount();
            long contentLength = getHeaders().getContentLength();
            if (contentLength >= 0 && writtenByteCount >= contentLength) {
                endListener.run();
            }
        });
    }
}
