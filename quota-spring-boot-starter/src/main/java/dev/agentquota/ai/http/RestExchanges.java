package dev.agentquota.ai.http;

import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelAttempt;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpRequest;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.client.ClientHttpRequestExecution;
import org.springframework.http.client.ClientHttpResponse;
import org.springframework.http.client.support.HttpRequestWrapper;

/** Sends the metered requests of Spring's blocking HTTP clients. */
final class RestExchanges {
    private RestExchanges() {}

    /** Sends a request whose {@code body} Spring has buffered. */
    static ClientHttpResponse sendBuffered(
            ModelMeter meter,
            ModelEndpoint endpoint,
            HttpRequest request,
            byte[] body,
            ClientHttpRequestExecution execution)
            throws IOException {
        ModelExchange exchange = ModelExchange.openExchange(
                meter, ModelCall.getCurrent(), endpoint, request.getHeaders()::getFirst, RepeatableBody.of(body));
        return exchange == null
                ? execution.execute(request, body)
                : sendMetered(exchange, request, outgoing -> execution.execute(outgoing, exchange.getBodyBytes(body)));
    }

    /** Sends one attempt. */
    @FunctionalInterface
    interface AttemptSender {
        ClientHttpResponse sendAttempt(HttpRequest outgoingRequest) throws IOException;
    }

    static ClientHttpResponse sendMetered(ModelExchange exchange, HttpRequest request, AttemptSender sender)
            throws IOException {
        return exchange.sendWithFailover(
                ModelAttempt::awaitAdmission,
                () -> {
                    ClientHttpResponse response = sender.sendAttempt(buildOutgoingRequest(request, exchange));
                    try {
                        HttpStatusCode status = response.getStatusCode();
                        MeteredResponse meteredResponse =
                                exchange.onResponse(status.value(), response.getHeaders()::getFirst);
                        return new MeteredClientHttpResponse(
                                response, meteredResponse.wrapBody(getBodyOrEmpty(response, status)));
                    } catch (IOException | RuntimeException e) {
                        response.close();
                        throw e;
                    }
                },
                ClientHttpResponse::close);
    }

    private static HttpRequest buildOutgoingRequest(HttpRequest request, ModelExchange exchange) {
        if (!exchange.changesTarget() && !exchange.changesBody()) {
            return request;
        }
        HttpHeaders headers = new HttpHeaders();
        request.getHeaders().forEach(headers::put);
        URI uri = RequestRerouter.applyRoute(exchange, request.getURI(), headers);
        return new HttpRequestWrapper(request) {
            @Override
            public URI getURI() {
                return uri;
            }

            @Override
            public HttpHeaders getHeaders() {
                return headers;
            }
        };
    }

    /** {@code HttpURLConnection} throws for an error response that has no body. */
    private static InputStream getBodyOrEmpty(ClientHttpResponse response, HttpStatusCode status) throws IOException {
        try {
            return response.getBody();
        } catch (IOException e) {
            if (status.isError()) {
                return InputStream.nullInputStream();
            }
            throw e;
        }
    }

    private record MeteredClientHttpResponse(ClientHttpResponse response, InputStream body)
            implements ClientHttpResponse {
        @Override
        public HttpStatusCode getStatusCode() throws IOException {
            return response.getStatusCode();
        }

        @Override
        public String getStatusText() throws IOException {
            return response.getStatusText();
        }

        @Override
        public HttpHeaders getHeaders() {
            return response.getHeaders();
        }

        @Override
        public InputStream getBody() {
            return body;
        }

        @Override
        public void close() {
            try (response) {
                body.close();
            } catch (IOException e) {
                // Ignored, as in Spring's own responses: the caller cannot act on a failure to close.
            }
        }
    }
}
