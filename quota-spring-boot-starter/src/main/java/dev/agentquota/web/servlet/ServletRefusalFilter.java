package dev.agentquota.web.servlet;

import dev.agentquota.web.refusal.CatchAllDetector;
import dev.agentquota.web.refusal.ProblemResponse;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.jspecify.annotations.Nullable;
import org.springframework.core.Ordered;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.servlet.HandlerExceptionResolver;
import org.springframework.web.servlet.ModelAndView;

/** Writes the response for refusals that are thrown outside Spring MVC in a servlet container. */
final class ServletRefusalFilter implements Filter {

    @Override
    public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        try {
            chain.doFilter(request, response);
        } catch (RuntimeException | ServletException error) {
            if (!writeRefusal(error, (HttpServletResponse) response)) {
                throw error;
            }
        }
    }

    private static boolean writeRefusal(Exception error, HttpServletResponse response) throws IOException {
        ProblemResponse problem = ProblemResponse.of(error);
        if (problem == null || response.isCommitted()) {
            return false;
        }
        byte[] body = problem.serializeBody();
        response.resetBuffer();
        response.setStatus(problem.status());
        problem.writeHeaders(response::setHeader);
        response.setContentLength(body.length);
        try {
            response.getOutputStream().write(body);
        } catch (IllegalStateException writerInUse) {
            response.setContentLength(0);
        }
        return true;
    }

    /** Writes the response for refusals that are thrown inside Spring MVC. */
    static final class ExceptionResolver implements HandlerExceptionResolver, Ordered {
        private final @Nullable CatchAllDetector catchAllDetector;

        /**
         * With a {@code catchAllDetector}, handles the refusals that a catch-all would receive, just before {@code
         * @ExceptionHandler} methods (order 0). With null, handles the refusals that no other resolver handled.
         */
        ExceptionResolver(@Nullable CatchAllDetector catchAllDetector) {
            this.catchAllDetector = catchAllDetector;
        }

        @Override
        public int getOrder() {
            return catchAllDetector == null ? LOWEST_PRECEDENCE : -1;
        }

        @Override
        public @Nullable ModelAndView resolveException(
                HttpServletRequest request, HttpServletResponse response, @Nullable Object handler, Exception error) {
            ServletRequestState.recordError(request, error);
            Class<?> controller = handler instanceof HandlerMethod method ? method.getBeanType() : null;
            if (catchAllDetector != null && !catchAllDetector.wouldReachCatchAll(error, controller)) {
                return null;
            }
            try {
                return writeRefusal(error, response) ? new ModelAndView() : null;
            } catch (IOException clientDisconnected) {
                return new ModelAndView();
            }
        }
    }
}
