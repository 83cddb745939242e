package dev.agentquota.ai.http;

import dev.agentquota.llm.internal.wire.RequestParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.springframework.core.ResolvableType;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.Resource;
import org.springframework.http.HttpEntity;
import org.springframework.http.MediaType;
import org.springframework.http.ReactiveHttpOutputMessage;
import org.springframework.http.codec.HttpMessageWriter;
import org.springframework.web.reactive.function.client.ClientRequest;
import reactor.core.Fuseable;
import reactor.core.publisher.Mono;

/**
 * Reads the fields of a {@code WebClient} upload before admission. It takes the place of the client's codecs, and subscribes to
 * nothing, so no file is read.
 */
record FormReader(RequestParser parser) implements HttpMessageWriter<Object> {

    /** Passes the text fields and file sizes of the request's form to {@code parser}, unless the form is a stream. */
    static void describeForm(ClientRequest request, RequestParser parser) {
        var _ = request.body()
                .insert(new RequestEncoder.EncodedRequest(request), new RequestEncoder(new FormReader(parser)));
    }

    @Override
    public List<MediaType> getWritableMediaTypes() {
        return List.of(MediaType.ALL);
    }

    @Override
    public boolean canWrite(ResolvableType elementType, @Nullable MediaType mediaType) {
        return true;
    }

    @Override
    public Mono<Void> write(
            Publisher<?> body,
            ResolvableType elementType,
            @Nullable MediaType mediaType,
            ReactiveHttpOutputMessage message,
            Map<String, Object> hints) {
        if (body instanceof Fuseable.ScalarCallable<?>) {
            Mono.from(body).ofType(Map.class).onErrorComplete().subscribe(this::readForm);
        }
        return Mono.empty();
    }

    private void readForm(Map<?, ?> form) {
        form.forEach((name, part) -> readPart(String.valueOf(name), part));
    }

    private void readPart(String name, @Nullable Object part) {
        switch (part) {
            case Collection<?> parts -> parts.forEach(each -> readPart(name, each));
            case HttpEntity<?> entity -> readPart(name, entity.getBody());
            case CharSequence _, Number _, Boolean _ -> parser.acceptFormField(name, String.valueOf(part));
            case byte[] bytes -> parser.acceptFile(new byte[0], bytes.length);
            case ByteArrayResource resource -> readPart(name, resource.getByteArray());
            // Any other resource would have to be read to find its length.
            case Resource resource when resource.isFile() -> parser.acceptFile(new byte[0], getFileLength(resource));
            case null, default -> {}
        }
    }

    private static long getFileLength(Resource resource) {
        try {
            return resource.getFile().length();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
