"""The page at /, on which a person tries the model."""

from importlib.resources import files

from fastapi import APIRouter, Request, Response

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def send_file(request: Request) -> Response:
        name, kind = FILES[request.scope["path"]]
        return Response(files(__name__).joinpath(name).read_bytes(), media_type=kind)

    for path in FILES:
        router.add_api_route(path, send_file)
    return router
