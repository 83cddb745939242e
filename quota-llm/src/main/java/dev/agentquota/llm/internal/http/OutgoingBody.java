package dev.agentquota.llm.internal.http;

import dev.agentquota.llm.internal.finalanswer.FinalRequest;
import dev.agentquota.llm.internal.meter.ModelRoute;
import dev.agentquota.llm.internal.wire.BodySplice;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import dev.agentquota.llm.internal.wire.RequestParser;
import org.jspecify.annotations.Nullable;

/** A request body as it is sent on one route. */
final class OutgoingBody {
    final ModelRoute route;
    final ModelEndpoint endpoint;
    final @Nullable String model;
    final @Nullable FinalRequest finalRequest;
    final RepeatableBody body;
    final long length;
    final boolean isModified;

    /** Whether the body requests a usage chunk that the application did not request. */
    final boolean injectsUsageOption;

    /** @param mayRequestUsage false after the server has rejected the request with {@code stream_options} */
    OutgoingBody(
            ModelRoute route,
            ModelEndpoint originalEndpoint,
            RequestParser parser,
            RepeatableBody originalBody,
            boolean mayRequestUsage,
            @Nullable String originalModel,
            @Nullable FinalRequest finalRequest) {
        this.finalRequest = finalRequest;
        this.route = route;
        ModelEndpoint routeEndpoint = route.isPrimary()
                ? null
                : ModelEndpoint.of(RequestTarget.resolveUrl(route, originalEndpoint.sanitizedUrl));
        endpoint = routeEndpoint != null ? routeEndpoint : originalEndpoint;
        model = route.alternative().model() != null ? route.alternative().model() : originalModel;
        BodySplice usageSplice = mayRequestUsage ? parser.createUsageSplice(endpoint, model) : null;
        BodySplice modelSplice = route.alternative().model() == null
                ? null
                : parser.createModelSplice(route.alternative().model());
        // Apply the splice with the higher offset first, so that the offsets of the other stay valid.
        boolean modelFirst = modelSplice != null && (usageSplice == null || modelSplice.start() > usageSplice.start());
        RepeatableBody splicedBody = modelFirst
                ? applySplice(applySplice(originalBody, modelSplice), usageSplice)
                : applySplice(applySplice(originalBody, usageSplice), modelSplice);
        byte[] finalBytes =
                finalRequest == null ? null : finalRequest.rewriteBody(splicedBody.toBytes(), endpoint, model);
        body = finalBytes == null ? splicedBody : RepeatableBody.of(finalBytes);
        length = finalBytes != null
                ? finalBytes.length
                : parser.getLength()
                        + (usageSplice == null ? 0 : usageSplice.getLengthDelta())
                        + (modelSplice == null ? 0 : modelSplice.getLengthDelta());
        injectsUsageOption = usageSplice != null;
        isModified = usageSplice != null || modelSplice != null || finalRequest != null;
    }

    private static RepeatableBody applySplice(RepeatableBody body, @Nullable BodySplice splice) {
        return splice == null ? body : splice.applyTo(body);
    }
}
