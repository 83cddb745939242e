package dev.agentquota.web;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.CrossOrigin;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/** Routes that both web stacks can serve. */
@RestController
class SharedRoutes {
    volatile CompletableFuture<String> pendingResponse = new CompletableFuture<>();
    volatile Sinks.Many<String> events = Sinks.many().replay().all();

    static QuotaExceededException createRefusal() {
        return new QuotaExceededException(Reason.LIMIT, "llm", "secret\r\nX-Evil: 1", "20/min", Duration.ofSeconds(3));
    }

    @GetMapping("/refuse")
    String refuseWithReason(@RequestParam Reason reason, @RequestParam(required = false) Long millis) {
        throw new QuotaExceededException(reason, "a\"é\n", null, "", millis == null ? null : Duration.ofMillis(millis));
    }

    @GetMapping("/refuse/plain")
    String refuseDirectly() {
        throw createRefusal();
    }

    @GetMapping("/refuse/joined")
    String refuseInJoinedFuture() {
        return CompletableFuture.<String>failedFuture(createRefusal()).join();
    }

    @GetMapping("/refuse/future")
    CompletableFuture<String> refuseInFuture() {
        return CompletableFuture.<String>failedFuture(createRefusal()).thenApply(String::strip);
    }

    @GetMapping("/refuse/mono")
    Mono<String> refuseInMono() {
        return Mono.error(createRefusal());
    }

    @GetMapping(path = "/refuse/events", produces = MediaType.TEXT_EVENT_STREAM_VALUE)
    Flux<String> refuseInEventStream() {
        return Flux.error(createRefusal());
    }

    @GetMapping("/refuse/translated")
    String refuseWithWrapperStatus() {
        throw new ResponseStatusException(HttpStatus.BAD_GATEWAY, "translated", createRefusal());
    }

    @CrossOrigin
    @GetMapping({"/ok/**", "/actuator-like"})
    String respondOk() {
        return "ok";
    }

    @GetMapping("/slot/future")
    CompletableFuture<String> respondAsync() {
        return pendingResponse;
    }

    @GetMapping(path = "/slot/events", produces = MediaType.TEXT_EVENT_STREAM_VALUE)
    Flux<String> streamEvents() {
        return events.asFlux();
    }

    @GetMapping("/slot/response/{kind}")
    ResponseEntity<?> respondWithKind(@PathVariable String kind) {
        return switch (kind) {
            case "text" -> ResponseEntity.ok("text");
            case "json" -> ResponseEntity.ok(Map.of("a", 1));
            case "file" -> ResponseEntity.ok(new ByteArrayResource(new byte[100_000]));
            case "failed" -> ResponseEntity.internalServerError().body("failed");
            default -> ResponseEntity.noContent().build();
        };
    }

    @GetMapping("/slot/response/async")
    CompletableFuture<String> respondFromOtherThread() {
        return CompletableFuture.supplyAsync(() -> "later");
    }

    @GetMapping({"/slot/broken", "/breaker/broken"})
    String throwServerError() {
        throw new IllegalStateException("broken");
    }

    @GetMapping("/breaker/client-error")
    String throwClientError() {
        throw new ResponseStatusException(HttpStatus.NOT_FOUND);
    }

    static String describeCaller(Caller caller) {
        return caller.tenant() + " " + caller.tier() + " " + caller.maxWait();
    }
}
